"""format_1/ was written by release 0.1.0. Every later release must open it whole, so never rewrite it."""

import shutil
from pathlib import Path

import pytest

import orceval_nb as oe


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
    assert old.gates.check("support_agent", 1, "prod").evidence == {"support": 1}
    assert old.prices.current()["openai/local"].output == 8
    assert len(old.open_study("models").table) == 2


def test_it_can_be_added_to(old):
    run = old.run("sums", 1).regrade()
    assert (run.version, run.summary.passed, run.compare(1).counts["unchanged"]) == (3, 2, 3)
