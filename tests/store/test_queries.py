import datetime
import threading
from pathlib import Path

import pytest

import orceval_nb as oe
from orceval_nb.store import sql
from tests.waiting import until


def test_a_query_answers_though_the_run_merges_its_parts_under_it(ws, monkeypatch):
    go, is_one_select = threading.Event(), sql._is_one_select
    cases = [oe.Case(n) for n in range(2)]
    run = ws.evaluate("e", lambda input: input and go.wait(), cases, wait=False)
    until(lambda: run.stored.totals.rows)

    def after_the_merge(*arguments):
        go.set()
        run.wait()
        return is_one_select(*arguments)

    monkeypatch.setattr(sql, "_is_one_select", after_the_merge)
    assert ws.sql_pl("SELECT count(*) FROM rows").item() == 1


def test_intervals_and_pivots_are_answered_but_nothing_is_written(embedded_ws):
    ws = embedded_ws
    ws.record("e", [oe.Case(n, 1, id=str(n)) for n in range(3)], {"0": 0, "1": 1, "2": 1})
    spans = ws.sql_pl("SELECT INTERVAL 90 SECOND AS span, [INTERVAL 1 DAY] AS spans")
    assert spans.row(0) == (datetime.timedelta(seconds=90), "[1 day]")
    pivot = "PIVOT rows ON status USING count(*) GROUP BY evaluation"
    assert ws.sql_pl(f"{pivot};").to_dicts() == [{"evaluation": "e", "fail": 1, "pass": 2}]
    for query in (f"CREATE TABLE t AS {pivot}", f"{pivot}; {pivot}"):
        with pytest.raises(oe.Error, match="Give one SELECT"):
            ws.sql(query)


@pytest.mark.parametrize("url", ["s3://bucket/evals", Path("gs://bucket/evals"), "file:///evals"])
def test_a_url_is_no_workspace(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(oe.Error, match="is a URL"):
        oe.Workspace(url)
    assert not list(tmp_path.iterdir())


def test_a_folder_with_a_quote_in_its_name_is_queried(tmp_path):
    with oe.Workspace(tmp_path / "Ann's evals") as ws:
        ws.record("e", ws.datasets.add("d", [oe.Case(1, 1, id="a")]), {"a": 1})
        found = ws.sql_pl("SELECT dataset, status FROM rows JOIN cases USING (case_id)")
    assert found.rows() == [("d", "pass")]
