import json

import pytest
from msgspec.structs import replace

import orceval_nb as oe
from orceval_nb.analysis.summary import summarize
from orceval_nb.core.overrides import Overrides
from orceval_nb.views import charts, runs
from orceval_nb.views.pages.run import RunPage
from tests.views.pages import HOSTILE, parsed, rows_of, stats_of, text_of


def test_a_run_shows_its_version_kind_checks_and_figures(triage):
    html = RunPage(triage[1].stored).html()
    assert text_of(html).startswith("triage v2 of 3 recorded outputs")
    assert triage[1].checks[0] in text_of(html)
    assert stats_of(html) == {
        "Pass rate": "70%",
        "Passed": "28",
        "Failed": "10",
        "Errors": "1",
        "Unchecked": "1",
        "Avg latency": "347 ms",
        "Total cost": "$0.039",
        "Tokens": "390",
    }


def test_an_unknown_cost_is_not_shown_as_a_total(recorder):
    outputs = [
        {"case_id": "a", "output": 1, "cost_usd": 0.25},
        {"case_id": "b", "output": 1, "cost_usd": None},
    ]
    html = recorder.record("unpriced", [oe.Case(n, 1, id=n) for n in "ab"], outputs)._repr_html_()
    assert [stats_of(html)[name] for name in ("Total cost", "Tokens", "Avg latency")] == [
        "unknown",
        "unknown",
        "–",
    ]
    assert "at least $0.25" in text_of(html)


def test_a_partial_run_says_so_with_its_reason(stopped):
    assert "partial: 3 of 40 rows finished Its budget ran out." in text_of(RunPage(stopped).html())


def test_whatever_sets_a_run_apart_is_labelled(recorder, triage):
    run = recorder.run("triage", 1).stored
    changes = {
        "target": {},
        "kind": "regraded",
        "parent": 7,
        "overrides": Overrides(models={"a": "m"}, prompts={"b": "p"}),
    }
    run.manifest = replace(run.manifest, **changes, case_ids=["c1"], repeat=3)
    assert runs.run_labels(run, summarize(run)) == [
        "regraded from v7",
        "dry run",
        "model for a: m",
        "prompt overridden: b",
        "subset of 1 case",
        "3 repeats",
    ]


def test_failed_cases_are_bounded_and_critical_ones_come_first(triage):
    table = runs.failed_cases(triage[1].stored, 3).table
    assert ([row[1] for row in table.rows], table.note) == (["c9", "c0", "c1"], "3 of 12 shown")


def test_slices_and_confusion_appear_where_they_apply(recorder, triage):
    assert [row[:2] for row in rows_of(runs.slice_table(triage[1].stored))] == [
        ["edge", "0%"],
        ["common", "87.5%"],
    ]
    assert [row[:4] for row in rows_of(runs.confusion_table(triage[1].stored))] == [
        ["billing", "✓ 14", "✕ 5", "✕ 1"],
        ["refund", "✕ 5", "✓ 14", "·"],
    ]
    sums = recorder.record(
        "sums", [oe.Case(n, n % 2, id=n) for n in range(9)], dict.fromkeys(range(9), 0)
    ).stored
    assert (runs.slice_table(sums), runs.confusion_table(sums)) == (None, None)


def test_an_outlier_is_labelled_and_each_point_names_its_row(triage):
    chart = charts.row_chart(triage[1].stored, "latency_ms")
    assert [note.text for note in chart.layout.annotations] == ["c20 · 9 s"]
    assert {trace.name: tuple(trace.customdata[0]) for trace in chart.data} == {
        "pass": ("c11", 1),
        "fail": ("c0", 1),
        "unchecked": ("c39", 1),
    }
    assert len({trace.marker.symbol for trace in chart.data}) == 3
    assert charts.row_chart(triage[1].stored, "cost_usd").layout.annotations == ()


def test_outliers_labels_have_lines_of_their_own_above_every_point(embedded_ws):
    outputs = [
        {"case_id": str(n), "output": "x", "latency_ms": 9000 - n if n < 3 else 100} for n in range(20)
    ]
    run = embedded_ws.record("e", [oe.Case(n, "x", id=str(n)) for n in range(20)], outputs)
    layout = charts.row_chart(run.stored, "latency_ms").layout
    top = layout.yaxis.range[1]
    heights = [round(each / top, 2) for each in (*(note.ay for note in layout.annotations), 9000)]
    assert heights == [0.93, 0.79, 0.65, 0.51]


def test_a_large_run_is_sampled_and_keeps_its_outliers_and_rare_failures(recorder):
    outputs = [
        {"case_id": n, "output": n != 77, "latency_ms": 5000 if n == 3333 else 100 + n % 7}
        for n in range(5000)
    ]
    run = recorder.record("large", [oe.Case(n, True, id=n) for n in range(5000)], outputs)
    chart = charts.row_chart(run.stored, "latency_ms")
    drawn = [case for trace in chart.data for case, _ in trace.customdata]
    assert 900 < len(drawn) <= charts.MOST_POINTS
    assert {"3333", "77"} <= set(drawn)
    assert "of 5,000 drawn" in chart.layout.xaxis.title.text


def test_the_trend_has_a_point_for_each_version(triage):
    [line] = charts.trend_chart([run.stored for run in reversed(triage)]).data
    assert (line.customdata, line.y) == ((1, 2, 3), (97.5, 70, 97.5))


def test_chart_labels_hold_no_tag_or_formula(hostile):
    chart = charts.row_chart(hostile[1].stored, "latency_ms")
    [note] = chart.layout.annotations
    assert note.text == "&lt;b&gt;x&lt;/b&gt; …rror=alert(1)&gt; · 900 ms"
    assert any(
        text.startswith("&lt;b&gt;x&lt;/b&gt; &#36;a&#36;") for each in chart.data for text in each.hovertext
    )


@pytest.mark.parametrize("kind", ["run", "comparison", "study"])
def test_a_notebook_output_is_small_and_needs_no_kernel(subjects, kind, monkeypatch):
    outputs = []
    monkeypatch.setattr("IPython.display.publish_display_data", outputs.append)
    subjects[kind]._ipython_display_()
    assert [next(iter(output)) for output in outputs] == [
        "text/html",
        "application/vnd.plotly.v1+json",
        "text/html",
    ]
    saved = json.dumps(outputs, allow_nan=False)
    assert len(saved) < 70_000
    assert "<script" not in saved


@pytest.mark.parametrize("kind", ["run", "comparison", "study"])
def test_hostile_text_stays_text_in_a_display(hostile_subjects, kind):
    html = hostile_subjects[kind]._repr_html_()
    assert HOSTILE[0] in text_of(html)
    assert not parsed(html).select("img, a")
    assert "<script" not in html
    assert "\x00" not in html
    assert "mathjax_ignore" in parsed(html).div["class"]
