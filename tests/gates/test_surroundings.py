import os
import shutil
import sys
import uuid
from pathlib import Path

import pytest

import orceval_nb as oe
from orceval_nb.functions import surroundings
from orceval_nb.running.launch import start
from orceval_nb.running.plan import plan_evaluation

WAY_OUT = "Run it again, or promote with a reason."


def answer(question):
    Path("prompt.txt").read_text()
    if Path(f"raise-{question}").exists():
        raise KeyError(question)
    return "no" if Path(f"fail-{question}").exists() else os.getenv("ANSWER_MODEL", "") and "yes"


@pytest.fixture
def run(ws, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANSWER_MODEL", "good")
    (tmp_path / "prompt.txt").write_text("Be brief")
    ws.datasets.add("d", [oe.Case(text, "yes", id=text) for text in "ab"])
    ws.gates.set("answer", "prod", oe.Gate("e", min_pass_pct=80))
    return lambda fn=answer, **settings: ws.evaluate("e", ws.flows.publish(fn), "d", **settings)


def check(ws, **given):
    return ws.gates.check("answer", 1, "prod", **given)


def blocked_by(ws):
    [reason] = check(ws).reasons
    return reason.partition("now: ")[2].removesuffix(f". {WAY_OUT}")


def test_a_pass_counts_only_in_the_surroundings_that_it_had(ws, run, monkeypatch, tmp_path):
    first = run()
    assert check(ws).passed
    monkeypatch.setenv("ANSWER_MODEL", "cheap")
    assert check(ws).reasons == [
        f"e, same surroundings: e v1 does not show what happens now: the variable ANSWER_MODEL. {WAY_OUT}"
    ]
    with pytest.raises(oe.Error, match="the variable ANSWER_MODEL"):
        ws.flows.promote("answer", 1, to="prod")
    assert run().compare(first).conclusion.endswith("surroundings differ: the variable ANSWER_MODEL.")
    assert (check(ws).passed, check(ws).evidence) == (True, {"e": 2})
    monkeypatch.setenv("ANSWER_MODEL", "good")
    assert (check(ws).passed, check(ws).evidence) == (True, {"e": 1})
    monkeypatch.delenv("ANSWER_MODEL")
    (tmp_path / "prompt.txt").write_text("Be kind")
    assert blocked_by(ws) == "the variable ANSWER_MODEL, the file prompt.txt"
    assert check(ws).needs_only_reason
    promotion = ws.flows.promote("answer", 1, to="prod", reason="a typo")
    assert promotion.action == "promoted"
    assert promotion.met[1].endswith("the file prompt.txt. The reason: a typo")


def test_another_process_notes_what_it_lacks_and_is_blocked_by_what_differs(ws, run, monkeypatch, tmp_path):
    run()
    monkeypatch.setattr(surroundings, "_PROCESS", "a reviewer's")
    monkeypatch.delenv("ANSWER_MODEL")
    copy = shutil.copytree(ws.path, tmp_path / "ci" / "evals", ignore=shutil.ignore_patterns("temporal"))
    with oe.Workspace(copy) as elsewhere:
        assert check(elsewhere).passed
        assert check(elsewhere).notes[0].endswith("used: the variable ANSWER_MODEL, the file prompt.txt.")
        (copy / os.path.relpath(tmp_path / "prompt.txt", ws.path)).resolve().write_text("Be kind")
        assert blocked_by(elsewhere) == "the file prompt.txt"


def test_an_upgrade_blocks_until_a_process_that_has_it_runs_again(ws, run, monkeypatch, tmp_path):
    name, site = f"graphs{uuid.uuid4().hex}", tmp_path / "site-packages"
    (info := site / f"{name}-1.dist-info").mkdir(parents=True)
    (site / f"{name}.py").write_text("def go(): return 'yes'")
    (info / "RECORD").write_text(f"{name}.py,,\n")
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.3.6\n")
    monkeypatch.syspath_prepend(site)
    graphs = __import__(name)
    del sys.modules[name]

    def answer(question):
        return graphs.go()

    run(answer)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.4.0\n")
    run(answer)
    assert f"{name} 1.3.6 → 1.4.0. Restart Python and run it again" in check(ws).reasons[0]
    monkeypatch.setattr(surroundings, "_imported", {})
    run(answer)
    assert check(ws).passed


def test_elsewhere_a_failure_still_counts_and_a_pass_makes_up_for_none(ws, run, monkeypatch, tmp_path):
    run(repeat=4)
    monkeypatch.setenv("ANSWER_MODEL", "cheap")
    (tmp_path / "fail-a").touch()
    failed = run()
    (tmp_path / "fail-a").unlink()
    run()
    assert "its cases pass 75.0% of the time" in check(ws).reasons[0]
    monkeypatch.setenv("ANSWER_MODEL", "good")
    ws.gates.set("answer", "prod", oe.Gate("e"))
    assert f"Failures in {failed.title!r} count too" in check(ws).reasons[0]


def test_a_retry_in_other_surroundings_is_evidence_for_neither(ws, run, monkeypatch, tmp_path):
    (tmp_path / "raise-a").touch()
    first = run()
    monkeypatch.setenv("ANSWER_MODEL", "cheap")
    second = first.retry_errors()
    monkeypatch.setenv("ANSWER_MODEL", "good")
    (tmp_path / "raise-a").unlink()
    assert second.retry_errors().summary.pass_pct == 100
    first.set_aside("the index was down")
    second.delete("the index was down")
    assert blocked_by(ws) == "the variable ANSWER_MODEL (changed while it ran)"


def test_a_resume_in_other_surroundings_ends_but_is_no_evidence(ws, run, monkeypatch):
    plan = plan_evaluation(ws._context, "e", ws.flows.publish(answer), "d")
    start(ws._context, [plan], only=["a"])
    stopped = ws.run("e").wait()
    assert stopped.progress == (1, 2)
    monkeypatch.setenv("ANSWER_MODEL", "cheap")
    assert stopped.resume().status == "done"
    monkeypatch.setenv("ANSWER_MODEL", "good")
    assert blocked_by(ws) == "the variable ANSWER_MODEL (changed while it ran)"
