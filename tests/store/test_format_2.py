"""format_2/ was written by release 0.2.0. Every later release must open it whole, so never rewrite it."""

import shutil
from pathlib import Path

import pytest

import orceval_nb as oe


@pytest.fixture
def old(tmp_path, temporal_address):
    folder = shutil.copytree(Path(__file__).with_name("format_2"), tmp_path / "old")
    with oe.Workspace(folder, temporal=temporal_address) as workspace:
        yield workspace


def test_its_runs_keep_their_rows_and_how_they_were_made(old):
    assert (len(old.runs), old.runs["total"].sum()) == (16, len(old.sql("SELECT * FROM rows")))
    full, small, reused, early, capped = (old.run("sorting", version) for version in range(1, 6))
    assert (full.summary.total, full.summary.passed, len(full.model_calls)) == (59, 56, 59)
    assert full.scores.set_index("name")["mean"]["Similar"] == pytest.approx(0.96, abs=0.005)
    assert (reused.summary.reused_calls, reused.summary.spent_usd) == (2, 0)
    assert (early.stopped_early, early.compare(full).verdict) == (True, "worse")
    assert capped.compare(full).params == ["temperature: unset → 0"]
    (confirmation,) = small.compare(full).confirmations
    assert list(confirmation.regressed["case_id"]) == ["t23"]
    assert (old.run("live").window.matched, old.run("live").summary.passed) == (2, 2)


def test_its_files_chats_events_and_labels_are_there(old):
    assert oe.File(old.datasets["scans"]["i01"].input).read_bytes().startswith(b"\x89PNG")
    assert old.run("scans").fields["wrong"].sum() == 0
    assert len(old.datasets.restore("all scans")) == 19
    assert old.datasets["approvals"].cases[0].events[0] == {"signal": "decide", "args": [True]}
    chats = old.run("chats")
    assert "48213" in str(chats.execution("refund").transcript)
    assert chats.labels[["check", "label"]].values.tolist() == [["goal", "pass"]]


def test_its_studies_gate_and_log_are_there(old):
    assert (len(old.open_study("sweep").table), old.studies["goal"][0]) == (2, "best")
    assert "credit note" in old.open_study("invoices prompt").prompt
    result = old.gates.check("sorter", 1, "prod")
    assert result.passed
    assert "sorting v2 was set aside: a trial" in result.notes
    assert list(old.flows.log()["action"]) == ["promoted", "set aside"]
    assert old.run("sorting", 1).dataset_name == "tickets"


def test_its_pass_is_held_to_its_surroundings(old, monkeypatch):
    monkeypatch.setenv("GREETING_END", "!")
    result = old.gates.check("greet", 1, "prod")
    assert (result.passed, result.notes) == (True, ())
    monkeypatch.setenv("GREETING_END", "?")
    (old.path / "greeting.txt").write_text("Bye")
    assert (
        "the variable GREETING_END, the file greeting.txt" in old.gates.check("greet", 1, "prod").reasons[0]
    )


def test_its_stopped_run_resumes_on_its_ledger(old):
    run = old.run("sorting", 5)
    assert (run.status, run.spent_usd) == ("stopped", pytest.approx(run.summary.cost_usd))
    run.resume(budget_usd=None)
    assert (run.status, run.summary.total) == ("done", 4)
    assert run.spent_usd == pytest.approx(run.summary.cost_usd)
