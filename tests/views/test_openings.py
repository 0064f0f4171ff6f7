import dataclasses
import json
import re

import polars as pl
import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

import orceval_nb as oe
from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.gates.gate import Finding
from orceval_nb.gates.page import RulingPage
from orceval_nb.gates.rulings import Ruling
from orceval_nb.studies.analysis import StudyAnalysis
from orceval_nb.studies.page import StudyPage
from orceval_nb.views.pages.comparison import ComparisonPage
from orceval_nb.views.pages.opening import Opening, check_in_words
from orceval_nb.views.pages.run import RunPage
from orceval_nb.views.reports import write_report
from tests.views.pages import text_of

PYTHON = re.compile(r"\w\(\)|\w=|[a-z]_(?!f1)[a-z]")  # macro_f1 is the name of a score.
ERRORS = "Errors count as not passed: 1 error in triage v2."


@pytest.mark.parametrize(
    ("kind", "headline"),
    [
        (
            "run",
            "1 critical case did not pass. triage v2 passed 70% of its tests, and is worse than triage v1",
        ),
        ("comparison", "1 critical case regressed. Overall, worse, beyond noise: 11 regressed, 0 improved"),
        ("study", "Recommended: triage v3"),
    ],
)
def test_every_format_opens_with_the_same_answer_and_caveats(subjects, kind, headline, tmp_path):
    subject = subjects[kind]
    opening = Opening(subject.page())
    assert (opening.answer.title, ERRORS in opening.caveats) == (headline, True)
    lines = [headline, *opening.answer.text.splitlines(), "Bear in mind", *opening.caveats]
    cells = pl.read_excel(subject.report(tmp_path / "r.xlsx"), has_header=False)
    for text in (
        text_of(subject.report(tmp_path / "r.html").read_text("utf-8").split("<script")[0]),
        text_of(MarkdownIt().render(subject.report(tmp_path / "r.md").read_text("utf-8"))),
        " ".join(filter(None, (cell for row in cells.rows() for cell in row))),
    ):
        assert text.replace(" ! ", " ").index(" ".join(lines)) < 200
    data = json.loads(subject.report(tmp_path / "r.json").read_bytes())
    assert (data["headline"], data["caveats"]) == (headline, opening.caveats)


def test_unfinished_work_says_so_at_the_top_and_in_no_python(stopped, triage, tmp_path):
    whole = triage[0].stored
    study = StudyPage(StudyAnalysis([whole, stopped]))
    for page in (RunPage(stopped), ComparisonPage(Comparison(stopped, whole)), study):
        assert "finished" in Opening(page).caveats[0]
        report = write_report(page, tmp_path / "r.md").read_text("utf-8")
        assert PYTHON.findall(text_of(MarkdownIt().render(report))) == []


def test_a_check_is_put_in_words_and_its_text_is_kept():
    check = oe.Contains('f(a_b="c") g()', negate=True).describe()
    assert check_in_words(check) == r'Contains ("f(a_b=\"c\") g()", negate: true)'


def test_an_inconclusive_comparison_claims_nothing_and_names_what_it_cannot_vouch_for(recorder, tmp_path):
    cases = [oe.Case(n, n, id=n, critical=n < 2) for n in range(10)]
    right = {n: n for n in range(10)} | {0: -1}
    before = recorder.record("doubt", cases, right)
    del right[1]
    diff = recorder.record("doubt", [cases[0], *cases[2:]], right | {5: -1}).compare(before)
    opening = Opening(diff.page())
    assert opening.answer.text.splitlines()[0] == (
        "On the 9 cases compared, doubt v2 passed 77.8%, and doubt v1 passed 88.9%. "
        "That does not show which is better overall, if either."
    )
    assert PYTHON.findall(opening.answer.text) == []
    assert opening.caveats == [
        "1 critical case had failures in both runs: '0'.",
        "1 critical case could not be compared: '1'.",
    ]


def test_a_recommendation_names_a_critical_case_that_the_baseline_fails_too(recorder):
    cases = [oe.Case(n, n, id=n, critical=n == 0) for n in range(30)]
    runs = [
        recorder.record(
            "shared", cases, [{"case_id": n, "output": n or -1, "cost_usd": cost} for n in range(30)]
        )
        for cost in (2, 1)
    ]
    answer = Opening(oe.Study.of(runs, margin_pct=20).page()).answer
    assert answer.title == "Recommended: shared v2. 1 critical case did not pass with shared v2"


def test_dry_runs_reuse_and_unknown_costs_weaken_an_answer(triage):
    page = RunPage(triage[0].context.store.run("triage", 1))
    page.run.manifest = replace(page.run.manifest, target=oe.samples.extraction().spec())
    assert page.caveats()[1:] == [
        "A stand-in for a model answered, not a real one.",
        "It was a dry run, not a live one.",
    ]
    page.summary = dataclasses.replace(page.summary, stand_ins=2, reused_calls=3, unknown_cost_rows=4)
    assert page.caveats()[2:] == [
        "It was a dry run, in which recordings or samples answered for real tools: 2 answers in triage v1.",
        "Stored model answers were reused, and are no fresh evidence: 3 answers in triage v1.",
        "The full cost is unknown: 4 unpriced results in triage v1.",
    ]


def test_a_ruling_that_passes_still_leads_with_its_evidence(subjects):
    ruling = Ruling("triage", (Finding("triage", "pass rate", True, "70% pass."),))
    opening = Opening(RulingPage(ruling, [subjects["comparison"].page()]))
    assert opening.answer.text.splitlines()[1].startswith(
        "triage v2 against triage v1: 1 critical case regressed."
    )
    assert ERRORS in opening.caveats
