import dataclasses
import json
import re
from pathlib import Path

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
from orceval_nb.views.pages.opening import Opening, check_in_words, in_words
from orceval_nb.views.pages.run import RunPage
from orceval_nb.views.reports import write_report
from tests.views.pages import text_of

PYTHON = re.compile(r"\w\(\)|\w=|[a-z]_[a-z]")
ERRORS = "Errors count as not passed: 1 error in triage v2."


@pytest.mark.parametrize(
    ("kind", "headline"),
    [
        (
            "run",
            "1 critical case did not pass. triage v2 passed 70% of its tests, and is worse than triage v1",
        ),
        (
            "comparison",
            "1 critical case regressed. Overall, worse, beyond noise: "
            "10 regressed, 0 improved, 1 unknown through errors",
        ),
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
    assert opening.answer.text.splitlines()[1] == (
        "On the 9 cases compared, doubt v2 passed 77.8%, and doubt v1 passed 88.9%. "
        "That does not show which is better overall, if either."
    )
    assert PYTHON.findall(opening.answer.text) == []
    assert opening.answer.text.startswith("1 critical case did not pass in doubt v2: '0'.")
    assert opening.caveats == ["1 critical case could not be compared: '1'."]


def test_a_better_version_is_not_green_while_a_new_critical_case_fails(recorder):
    cases = [oe.Case(n, n, id=n, critical=n == 10) for n in range(11)]
    before = recorder.record("new", cases[:10], dict.fromkeys(range(10), -1))
    answer = recorder.record("new", cases, {n: n % 10 for n in range(11)}).compare(before).page().conclusion()
    title = "1 critical case did not pass. Overall, better, beyond noise: 0 regressed, 10 improved"
    assert (answer.status, answer.title) == ("warn", title)


def test_a_critical_case_that_did_not_run_is_named(recorder):
    cases = [oe.Case(n, n, id=n, critical=n == 0, enabled=n > 0) for n in range(3)]
    first, second = (recorder.record("skipped", cases, {1: 1, 2: 2}) for _ in range(2))
    said = "In skipped v{}, 1 critical case did not run: '0'."
    assert second.page().caveats() == second.compare().page().caveats() == [said.format(2)]
    assert oe.Study.of([first, second]).page().caveats() == [said.format(1)]


def test_no_retry_regrade_or_setting_aside_drops_out_of_an_opening(ws, tmp_path):
    marker = str(tmp_path / "mended")

    def crashes(n):
        return n if Path(marker).exists() else 1 / 0

    first = ws.evaluate("e", crashes, [oe.Case(n, n, id=n, critical=n == 0) for n in range(7)])
    Path(marker).touch()
    retry = first.retry_errors()
    answer = retry.page().conclusion()
    assert (answer.status, answer.title) == ("warn", "e v2 passed every test, after a retry of 7 failures")
    assert ("better" in answer.text, "Every critical" in answer.text) == (False, False)

    regraded = retry.regrade()
    first.set_aside("the index was down")
    diff = regraded.rename("f").compare(1)
    assert diff.page().caveats()[:2] == [
        "In f v3, 1 critical case failed before passing on a retry: '0'.",
        'f v1 was set aside, and is no evidence: "the index was down".',
    ]
    assert set(diff.page().caveats()) > {
        "Errors were tried again, and only the last try counts: f v3.",
        "Some passes had failed before a retry: 7 results in f v3.",
        "Stored outputs were graded again, not made anew: f v3.",
    }


def test_reruns_that_settle_nothing_do_not_read_as_no_change(ws):
    cases = [oe.Case(0, 0)]
    before = ws.evaluate("e", lambda n: n, cases)
    diff = ws.evaluate("e", lambda n: -1, cases).compare(before)
    diff.confirm(repeat=1)
    assert diff.page().conclusion().title.startswith("Reruns leave 1 change unsettled. ")


def test_a_run_whose_code_changed_as_it_ran_is_not_recommended(recorder):
    cases = [oe.Case(n, n, id=n) for n in range(30)]
    outputs = ([{"case_id": n, "output": n, "cost_usd": cost} for n in range(30)] for cost in (2, 1))
    stored = [recorder.record("mixed", cases, each).stored for each in outputs]
    stored[1].note_mixed("PROMPT changed.")
    mixed = recorder.run("mixed", 2)
    assert str(StudyAnalysis([stored[0], mixed.stored], 20).recommendation).endswith(
        "mixed v2: its code changed while it ran; run it again."
    )
    assert Opening(mixed.page()).caveats == ["mixed v2 mixes two versions of its code. PROMPT changed."]


def test_settings_and_scores_are_named_in_words_and_quoted_text_is_kept():
    said = "Use answer.max_tokens=200, k=3 (top_p: 1 → 0.5): the score 'macro_f1' fell on 'a_b=1'."
    assert in_words(said) == (
        "Use answer.max tokens = 200, k=3 (top p: 1 → 0.5): the score macro-F1 fell on 'a_b=1'."
    )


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
