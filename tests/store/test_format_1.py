"""format_1/ was written by release 0.1.0. Every later release must open it whole, so never rewrite it."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec import structs

import orceval_nb as oe
from orceval_nb.store import Store


@pytest.fixture
def old(tmp_path):
    with oe.Workspace(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "old")) as workspace:
        yield workspace


def test_its_runs_keep_their_rows_and_totals(old):
    assert old.runs[["evaluation", "version", "status", "total", "passed"]].values.tolist() == [
        ["sums", 1, "done", 4, 2],
        ["sums", 2, "done", 4, 3],
        ["support", 1, "done", 6, 6],
        ["support", 2, "stopped", 1, 1],
        ["models (study 1)", 1, "done", 3, 3],
        ["models (study 1)", 2, "done", 3, 3],
    ]
    sums = old.run("sums", 1)
    assert sums.rows["actual_output"].tolist() == [2, 54, None, {"name": None}]
    assert (sums.summary.cost_usd, sums.summary.unchecked) == (0.75, 1)
    assert sums.labels[["case_id", "label", "note"]].values.tolist() == [["hard", "fail", "off by two"]]
    assert old.run("sums").compare(sums).changed_tests["case_id"].tolist() == ["hard"]
    calls = old.run("support", 1).execution("refund", 2).tool_calls
    assert [(call["name"], call["answered_by"]) for call in calls] == [
        ("look_up_order", "tool"),
        ("refund_order", "sample"),
    ]
    views = ("rows", "verdicts", "steps", "tool_calls", "cases")
    assert [len(old.sql(f"SELECT * FROM {view}")) for view in views] == [21, 21, 13, 21, 7]


def test_its_datasets_evaluators_flows_gates_prices_and_studies_are_all_there(old):
    first, latest = old.datasets.get("sums", 1), old.datasets["sums"]
    assert (first["hard"].expected, latest["hard"].expected, latest.version) == ("56", 54, 3)
    assert latest["nested"].metrics == (oe.Equals(None, path="$.name"),)
    assert (latest["easy"].metadata, latest.description) == ({"level": "low"}, "Arithmetic")
    assert old.evaluators["numeric"] == oe.Number(tolerance=0.5)
    assert old.flows.get("support_agent", "prod").models() == {"agent": "stand-in/large"}
    assert "support v1 was made by release 0.1.0" in str(old.gates.check("support_agent", 1, "prod"))
    assert old.prices.current()["openai/local"].output == 8
    assert len(old.open_study("models").table) == 2


@pytest.mark.parametrize(
    "add", [lambda ws: ws.run("sums").regrade(), lambda ws: ws.prices.set("a/b", input=1, output=1)]
)
def test_it_stays_open_to_its_own_release_until_something_is_added(old, add):
    def its_format():
        return json.loads((old.path / "workspace.json").read_text())["format"]

    assert (old.run("sums").summary.passed, len(old.gates.table), its_format()) == (3, 1, 1)
    add(old)
    assert its_format() == 2


def test_it_can_be_added_to(old):
    run = old.run("sums", 1).regrade()
    assert (run.version, run.summary.passed, run.compare(1).counts["unchanged"]) == (3, 2, 3)


def test_columns_that_came_later_are_null(old):
    trace = old.run("support", 1).stored.rows_of("refund")[0].trace
    assert (trace.started_at, trace.may_have_written) == (None, None)
    counts = old.sql("SELECT count(*), count(started_at), count(may_have_written) FROM rows")
    assert counts.values.tolist() == [[21, 0, 0]]


def test_its_cases_keep_their_keys(old):
    store = Store(old.path)
    keys = [run.manifest.cases_key for run in store.runs()]
    assert [store.save_cases(store.load_cases(key)) for key in keys] == keys


def test_old_and_new_parts_are_read_side_by_side_and_merged(old):
    store, noon = Store(old.path), datetime(2027, 1, 2, 12, tzinfo=UTC)
    run = store.run("support", 2)
    (first,) = run.rows()
    trace = structs.replace(first.trace, started_at=noon, may_have_written=True)

    def add(*repeats):
        writer = store.reopen_run(run, None)
        for repeat in repeats:
            writer.add(0, run.case(first.case_id), structs.replace(first, repeat=repeat, trace=trace), "")
        writer.close("stopped", None)

    for repeats, files, new in (([2], 2, 1), ([3, 4, 5, 6], 1, 5)):
        add(*repeats)
        assert len(run.parts()) == files
        assert [row.trace for row in run.rows_of(first.case_id)] == [first.trace] + [trace] * new
        assert run.scan().sort("repeat").collect()["started_at"].to_list() == [None] + [noon] * new
        found = old.sql("SELECT evaluation, started_at FROM rows WHERE may_have_written")
        assert found.values.tolist() == [["support", noon]] * new


def test_its_stopped_run_resumes(tmp_path, temporal_address):
    folder = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "old")
    with oe.Workspace(folder, temporal=temporal_address) as ws:
        run = ws.run("support", 2)
        (before,) = run.stored.rows()
        run.resume(budget_usd=1)
        assert (run.status, run.rows["status"].tolist()) == ("done", ["pass"] * 6)
        assert run.stored.rows_of(before.case_id)[before.repeat - 1] == before
        assert len(ws.sql("SELECT * FROM rows WHERE evaluation = 'support' AND version = 2")) == 6
