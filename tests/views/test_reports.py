import csv
import json
import re
import zipfile
from xml.etree import ElementTree

import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import orceval_nb as oe
from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.studies.analysis import StudyAnalysis
from orceval_nb.studies.page import StudyPage
from orceval_nb.views.blocks import Table, plain
from orceval_nb.views.markup import printable
from orceval_nb.views.pages.comparison import ComparisonPage
from orceval_nb.views.pages.run import RunPage
from orceval_nb.views.reports import write_report
from tests.views.pages import HOSTILE, parsed, text_of

KINDS = ["run", "comparison", "study"]
markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render


def problems(path):
    cases = ElementTree.parse(path).iter("testcase")
    return {case.get("name"): case[0].tag if len(case) else None for case in cases}


@given(st.text("ab1 .)(_*`[]<>|\\!#&;:-+=~$@/\n\x00é", min_size=1))
@example("1. www.example.com https://example.com :smile: snake_case")
def test_markdown_shows_text_as_it_is(text):
    wanted = " ".join(printable(text).split())
    assert [(each.name, each.text) for each in parsed(markdown(plain(text))).select("*")] == [
        ("p", wanted)
    ] * bool(wanted)
    [cell] = parsed(markdown(Table("", ["a"], [[text]]).markdown())).select("td")
    assert (cell.text, cell.select("*")) == (wanted, [])


@pytest.mark.parametrize("kind", KINDS)
def test_markdown_gives_the_conclusion_first_and_the_method_last(hostile_subjects, kind, tmp_path):
    page = parsed(markdown(hostile_subjects[kind].report(tmp_path / "r.md").read_text("utf-8")))
    assert HOSTILE[0] in page.h1.text
    assert page.select_one("blockquote, table").name == "blockquote"
    assert page.select("h2")[-1].text == "Method"
    assert not page.select("a, img, code, em, s, b, r")


def test_csv_holds_every_row_and_no_formula(hostile, triage, tmp_path):
    with hostile[1].report(tmp_path / "r.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["actual_output"].removeprefix("'") for row in rows] == HOSTILE
    assert not [cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@\t"))]
    diff = pl.read_csv(triage[1].compare(triage[0]).report(tmp_path / "d.csv"))
    assert diff.filter(change="regressed").height == 11


@pytest.mark.parametrize("kind", KINDS)
def test_a_workbook_holds_no_formula_or_link(hostile_subjects, kind, tmp_path):
    with zipfile.ZipFile(hostile_subjects[kind].report(tmp_path / "r.xlsx")) as book:
        sheets = [
            ElementTree.fromstring(book.read(name)) for name in book.namelist() if "worksheets/" in name
        ]
    assert len(sheets) > 3
    assert not [
        found for sheet in sheets for tag in ("f", "hyperlink") for found in sheet.findall(f".//{{*}}{tag}")
    ]


def test_a_workbook_keeps_text_and_marks_what_a_cell_cannot_hold(recorder, tmp_path):
    texts = [text for text in HOSTILE if text.isprintable()] + ["007", "😀" * 20_000]
    run = recorder.record("cells", [oe.Case(n, id=n) for n in range(len(texts))], dict(enumerate(texts)))
    *short, long = pl.read_excel(run.report(tmp_path / "r.xlsx"), sheet_name="Rows")["Output"]
    assert short == texts[:-1]
    assert long.endswith("😀… [cut to fit a cell]")


def test_parquet_and_json_keep_values_exactly(hostile, recorder, tmp_path):
    assert pl.read_parquet(hostile[1].report(tmp_path / "r.parquet"))["actual_output"].to_list() == HOSTILE
    cases = [oe.Case({"n": 1}, None, id="null"), oe.Case("42", id="absent")]
    data = json.loads(
        recorder.record("exact", cases, {"null": 42, "absent": "42"}).report(tmp_path / "r.json").read_bytes()
    )
    assert [(row["input"], row.get("expected", "absent"), row["actual_output"]) for row in data["rows"]] == [
        ({"n": 1}, None, 42),
        ("42", "absent", "42"),
    ]
    assert (data["complete"], data["summary"]["pass_pct"], data["summary"]["cost_usd"]) == (True, 0, None)


def test_json_gives_the_verdict_and_the_recommendation(subjects, tmp_path):
    diff, study = (json.loads(subjects[kind].report(tmp_path / "r.json").read_bytes()) for kind in KINDS[1:])
    assert (diff["verdict"], len(diff["regressed"]), diff["baseline"]["version"]) == ("worse", 11, 1)
    assert study["recommended"] == "triage v3"


def test_junit_tells_passes_failures_errors_and_unchecked_rows_apart(triage, tmp_path):
    path = triage[1].report(tmp_path / "r.xml")
    assert [problems(path)[case] for case in ("c0", "c10", "c11", "c39")] == [
        "failure",
        "error",
        None,
        "skipped",
    ]
    totals = {"tests": "40", "failures": "10", "errors": "1", "skipped": "1"}
    assert totals.items() <= ElementTree.parse(path).find("testsuite").attrib.items()


def test_an_unfinished_run_never_looks_like_a_pass(stopped, triage, tmp_path):
    assert problems(write_report(RunPage(stopped), tmp_path / "r.xml"))["(stopped v1 finished)"] == "error"
    diff = write_report(ComparisonPage(Comparison(stopped, triage[0].stored)), tmp_path / "d.xml")
    assert problems(diff)["(stopped v1 finished)"] == "error"
    assert json.loads(write_report(RunPage(stopped), tmp_path / "r.json").read_bytes())["complete"] is False
    assert "has not finished" in write_report(RunPage(stopped), tmp_path / "r.md").read_text("utf-8")


@pytest.mark.parametrize("suffix", [".html", ".md", ".xlsx", ".csv", ".parquet", ".json", ".xml"])
def test_a_run_with_no_finished_row_can_be_reported(unstarted, triage, suffix, tmp_path):
    whole = triage[0].stored
    for path in (
        write_report(RunPage(unstarted), tmp_path / f"run{suffix}"),
        write_report(ComparisonPage(Comparison(unstarted, whole)), tmp_path / f"diff{suffix}"),
        write_report(StudyPage(StudyAnalysis([whole, unstarted])), tmp_path / f"study{suffix}"),
    ):
        assert path.stat().st_size
        if suffix == ".xml":
            assert problems(path)["(unstarted v1 finished)"] == "error"
        if suffix == ".md":
            assert not re.search(r"\b(nan|None|100%)\b(?! yet)", path.read_text("utf-8"))


def test_a_run_that_checked_nothing_is_an_error_in_junit(recorder, tmp_path):
    run = recorder.record("unchecked", [oe.Case(1, id="a")], {"a": 1})
    assert list(problems(run.report(tmp_path / "r.xml")).values()) == ["error", "skipped"]


def test_junit_fails_on_regressions_and_passes_only_choices_shown_no_worse(subjects, tmp_path):
    diff = problems(subjects["comparison"].report(tmp_path / "d.xml"))
    assert [diff[name] for name in ("(verdict)", "c0", "c10", "c11", "c39")] == [
        "failure",
        "failure",
        "error",
        None,
        "skipped",
    ]
    assert list(problems(subjects["study"].report(tmp_path / "s.xml")).values()) == ["skipped", None]


def test_junit_is_well_formed_whatever_the_text(hostile, tmp_path):
    assert problems(hostile[1].report(tmp_path / "r.xml")) == dict.fromkeys(
        map(printable, HOSTILE), "failure"
    )


def test_an_unknown_suffix_is_refused_with_the_list(triage, tmp_path):
    with pytest.raises(oe.Error, match=r"r\.pdf.*'\.html', '\.md', .* and '\.xml'"):
        triage[0].report(tmp_path / "r.pdf")
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_earlier_report_and_nothing_else(triage, tmp_path, monkeypatch):
    path = triage[0].report(tmp_path / "new folder" / "r.XLSX")
    before = path.read_bytes()
    monkeypatch.setattr("orceval_nb.views.spreadsheets._MOST_ROWS", 30)
    with pytest.raises(oe.Error, match=r"Rows has 40 rows.*Use \.csv or \.parquet"):
        triage[1].report(path)
    assert {each: each.read_bytes() for each in path.parent.iterdir()} == {path: before}


def test_an_html_report_reads_conclusion_then_charts_then_failures_then_method(triage, tmp_path):
    html = triage[1].report(tmp_path / "r.html").read_text("utf-8").split("<script")[0]
    parts = ["triage v2 passed 70% of its tests", 'class="oe-chart"', "Cases that did not pass", "Method"]
    assert sorted(parts, key=html.index) == parts
    assert "Likely cause: regression" in text_of(html)


@pytest.mark.parametrize("kind", ["run", "study"])
def test_a_report_of_hostile_text_renders_offline_without_error_or_request(
    browser, hostile_subjects, kind, tmp_path
):
    address = hostile_subjects[kind].report(tmp_path / "r.html").as_uri()
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 900}) as context:
        page, requests, faults = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(address)
        page.locator(".oe-chart").last.locator(".point").first.wait_for()
        assert HOSTILE[0] in page.locator(".oe-title").inner_text()
        assert page.locator("main img, main a").count() == 0
        typed = "<b>x</b> $a$" if kind == "study" else "<b>x</b> …"  # An outlier's id loses its middle.
        assert any(typed in label for label in page.locator("svg text").all_text_contents())
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    assert (requests, faults) == ([address], [])


def test_a_png_is_a_picture_of_the_charts(chromium, subjects, tmp_path):
    image = subjects["study"].report(tmp_path / "r.png").read_bytes()
    assert (image[:4], int.from_bytes(image[16:20])) == (b"\x89PNG", 2400)
    assert len(image) > 50_000


def test_a_png_without_a_browser_says_what_is_missing(triage, tmp_path, monkeypatch):
    monkeypatch.setenv("BROWSER_PATH", str(tmp_path / "no browser"))
    with pytest.raises(oe.Error, match="Chrome or Chromium"):
        triage[0].report(tmp_path / "r.png")
    assert not list(tmp_path.iterdir())
