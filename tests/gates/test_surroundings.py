import functools
import os
import runpy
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
    return reason.partition("now: ")[2].partition(f". {WAY_OUT}")[0]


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


APP = """import os
from pathlib import Path
PROMPT, HERE = Path(__file__).parents[1] / "prompt.txt", os.path.dirname(__file__)
def answer(question): return HERE and os.getenv("DATA_DIR", "none") and PROMPT.read_text()
"""


@pytest.mark.parametrize("folder", ["{}/evals", "shared/evals"])
def test_another_checkout_has_the_same_version_and_is_held_to_its_own_files(
    tmp_path, monkeypatch, temporal_address, folder
):
    def checked_out(name):
        for each in (".git", "src"):
            (tmp_path / name / each).mkdir(parents=True, exist_ok=True)
        (tmp_path / name / "prompt.txt").write_text("yes")
        (tmp_path / name / "src" / "app.py").write_text(APP)
        monkeypatch.chdir(tmp_path / name / "src")
        monkeypatch.setenv("DATA_DIR", str(tmp_path / folder.format(name) / ".." / "data"))
        return runpy.run_path(str(tmp_path / name / "src" / "app.py"))["answer"]

    with oe.Workspace(first := tmp_path / folder.format("one"), temporal=temporal_address) as ws:
        ws.gates.set("answer", "prod", oe.Gate("e"))
        ws.evaluate("e", ws.flows.publish(checked_out("one")), [oe.Case("a", "yes")])
    monkeypatch.setattr(surroundings, "_PROCESS", "the next job's")
    if not (second := tmp_path / folder.format("two")).exists():
        shutil.copytree(first, second)
    with oe.Workspace(second) as ws:
        assert ws.flows.publish(checked_out("two")).version == 1
        assert (check(ws).passed, check(ws).notes) == (True, ())
        (tmp_path / "two" / "prompt.txt").write_text("no")
        assert blocked_by(ws) == "the file prompt.txt"
        monkeypatch.chdir(tmp_path)  # In no checkout, it is the one that ran.
        (tmp_path / "one" / "prompt.txt").write_text("no")
        assert blocked_by(ws) == "the file prompt.txt"


def test_an_upgrade_blocks_until_a_process_that_has_it_runs_again(ws, run, monkeypatch, tmp_path):
    name, site = f"graphs{uuid.uuid4().hex}", tmp_path / "site-packages"
    (info := site / f"{name}-1.dist-info").mkdir(parents=True)
    (site / f"{name}.py").write_text("__version__ = '1.3.6'\ndef go(): return 'yes'")
    (info / "RECORD").write_text(f"{name}.py,,\n")
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.3.6\n")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setitem(sys.modules, name, None)
    del sys.modules[name]
    graphs = __import__(name)

    def answer(question):
        return graphs.go()

    run(answer)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.4.0\n")
    run(answer)
    assert f"{name} 1.3.6 → 1.4.0. Restart Python and run it again" in check(ws).reasons[0]
    monkeypatch.setattr(surroundings, "_imported", {})  # As if it had been upgraded before any run.
    run(answer)
    assert f"{name} 1.3.6 → 1.4.0. Restart Python" in check(ws).reasons[0]
    monkeypatch.setattr(surroundings, "_imported", {})
    sys.modules[name] = None
    run(answer)
    assert check(ws).passed


def test_running_again_on_a_cached_prompt_shows_nothing_of_the_edited_one(ws, run, tmp_path):
    @functools.cache
    def prompt():
        return Path("prompt.txt").read_text()

    def answer(question):
        return "yes" if prompt() == "Be brief" else "no"

    run(answer)
    (tmp_path / "prompt.txt").write_text("Be rude")
    assert "the file prompt.txt. Restart Python" in check(ws).reasons[0]
    assert run(answer).summary.pass_pct == 100
    assert "prompt.txt (changed after it was cached). Restart Python" in check(ws).reasons[0]


def test_a_pass_is_held_to_the_rubric_that_graded_it(ws, run, tmp_path):
    def meets_rubric(output):
        return output in Path("rubric.txt").read_text()

    (tmp_path / "rubric.txt").write_text("yes")
    run(evaluators=meets_rubric)
    ws.flows.promote("answer", 1, to="prod")
    (tmp_path / "rubric.txt").write_text("yes or no")
    assert blocked_by(ws) == "the file rubric.txt"
    run(evaluators=meets_rubric)
    assert check(ws).notes == ("e v1, the baseline, had other surroundings: the file rubric.txt.",)


def test_a_case_that_new_surroundings_made_flaky_is_not_cleared(ws, run, monkeypatch, tmp_path):
    def answer(question):
        with Path(f"turns-{question}").open("ab", buffering=0) as turns:
            turns.write(b".")
            return "no" if os.getenv("ANSWER_MODEL") != "good" and turns.tell() % 2 == 0 else "yes"

    ws.datasets["d"].disable("b")
    ws.gates.set("answer", "prod", oe.Gate("e", min_pass_pct=0))
    first = run(answer)
    ws.flows.promote("answer", 1, to="prod")
    monkeypatch.setenv("ANSWER_MODEL", "cheap")
    run(answer).compare(first).confirm(repeat=10)
    assert "'a' regressed against e v1" in check(ws).reasons[0]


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


def test_a_failure_is_not_diluted_because_a_file_changed_after_it(ws, run, monkeypatch, tmp_path):
    run(repeat=4)
    monkeypatch.setenv("ANSWER_MODEL", "cheap")
    (tmp_path / "fail-a").touch()
    start(ws._context, [plan_evaluation(ws._context, "e", ws.flows.publish(answer), "d")], only=["a"])
    stopped = ws.run("e").wait()
    (tmp_path / "fail-a").unlink()
    (tmp_path / "prompt.txt").write_text("Be kind")
    stopped.resume()
    assert check(ws).reasons[0].endswith("leave it out first with oe.track(fn, ignore=...).")
    (tmp_path / "prompt.txt").write_text("Be brief")
    run()
    assert "its cases pass 75.0% of the time" in check(ws).reasons[0]


def test_a_study_whose_prompt_was_edited_while_it_ran_recommends_nothing(ws, run):
    def answer(question, k=1):
        Path("prompt.txt").read_text()
        os.truncate("prompt.txt", 0)  # Unseen, like an edit by hand.
        return "yes" if k == 2 else "no"

    cases = [oe.Case(n, "yes") for n in range(10)]
    chosen = ws.study("s", answer, cases, params={"k": [1, 2]}, goal="best").recommendation
    assert (chosen.run, "the file prompt.txt (changed while it ran)" in str(chosen)) == (None, True)


def test_a_resume_in_other_surroundings_ends_but_is_no_evidence(ws, run, monkeypatch):
    plan = plan_evaluation(ws._context, "e", ws.flows.publish(answer), "d")
    start(ws._context, [plan], only=["a"])
    stopped = ws.run("e").wait()
    assert stopped.progress == (1, 2)
    monkeypatch.setenv("ANSWER_MODEL", "cheap")
    assert stopped.resume().status == "done"
    monkeypatch.setenv("ANSWER_MODEL", "good")
    assert blocked_by(ws) == "the variable ANSWER_MODEL (changed while it ran)"
