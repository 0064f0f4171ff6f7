import orceval_nb as oe
from orceval_nb.studies import display
from orceval_nb.views import charts, comparisons
from tests.views.pages import parsed, rows_of, stats_of, text_of


def test_a_comparison_gives_its_verdict_counts_and_what_it_left_out(subjects):
    diff = subjects["comparison"]
    html = diff._repr_html_()
    title = "▼ 1 critical case regressed. Overall, worse, beyond noise: 10 regressed, 0 improved"
    title += ", 1 unknown through errors"
    assert f"{title} 1 critical case regressed: 'c9'. On the 39 cases compared" in text_of(html)
    assert f"A gap of that size is unlikely to be chance. {diff.verdict_in_words}" in text_of(html)
    assert stats_of(html)["Change in pass rate"] == "−28.2 points"
    assert [row[1] for row in rows_of(comparisons.left_out(diff, 5))] == ["c39", "c10"]


def test_both_outputs_stand_side_by_side(subjects):
    page = parsed(comparisons.both_outputs(subjects["comparison"], "c0"))
    assert [mark.text for mark in page.select("mark")] == ["billing", "refund"]
    assert "triage v1: pass billing triage v2: fail refund" in text_of(page)


def test_runs_with_no_case_in_common_get_no_figure(recorder, triage):
    other = recorder.record("other", [oe.Case(1, 1, id="z")], {"z": 1})
    html = other.compare(triage[0])._repr_html_()
    assert "Nothing to compare" in text_of(html)
    assert stats_of(html)["Change in pass rate"] == "–"


def test_a_study_leads_with_its_recommendation(subjects):
    study = subjects["study"].analysis
    banner = display.recommendation(study)
    assert (banner.title, banner.text) == ("Recommended: triage v3", str(study.recommendation))
    assert [(row[0], row[1].split()[0], row[3]) for row in rows_of(display.study_table(study))] == [
        ("triage v1 ○ baseline", "97.5%", "–"),
        ("triage v2", "70%", "≈ inconclusive"),
        ("triage v3 ★ recommended", "97.5%", "✓ yes"),
    ]


def test_the_grid_puts_critical_cases_first(subjects):
    grid = rows_of(display.case_grid(subjects["study"].analysis, 2))
    assert grid[0] == ["c9 ! critical", "ticket 9", "✓ pass", "✕ no pass", "✓ pass"]
    assert len(grid) == 2


def test_a_choice_of_unknown_cost_is_off_the_frontier_chart_and_not_free(recorder, triage):
    cases = triage[0].stored.cases()
    outputs = [{"case_id": case.id, "output": "billing", "cost_usd": None} for case in cases]
    study = oe.Study.of(
        [triage[0], recorder.record("unpriced model", cases, outputs, [oe.Equals()])]
    ).analysis
    chart = charts.frontier_chart(study)
    assert [len(trace.x) for trace in chart.data] == [1, 1]
    assert "1 choice of unknown cost" in chart.layout.xaxis.title.text
    assert rows_of(display.study_table(study))[1][-2:] == ["unknown", "–"]


def test_choices_that_differ_only_at_their_end_have_different_labels():
    model = "bedrock/us.some-provider.some-long-family-name"
    names = [f"classify={model}-large, respond={model}-{size}" for size in ("large", "small")]
    chart = charts.rate_chart("Pass rate", [charts.Estimate(name, 50, (40, 60)) for name in names])
    assert [text.rpartition("-")[2] for text in chart.layout.yaxis.ticktext] == ["large", "small"]
