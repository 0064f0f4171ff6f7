"""Workbooks as LibreOffice prints them."""

import itertools
import os
import re
import shutil
import subprocess

import pytest

from orceval_nb.views.pages.opening import Opening
from tests.views.pages import parsed


def squeezed(text):
    return "".join(text.split())


def overprinted(pdf):
    """Words on top of each other. Text that outgrows its row is still in the file, over the next row's."""
    found = subprocess.check_output(["pdftotext", "-l", "2", "-bbox", pdf, "-"], encoding="utf-8")
    for page in parsed(found).select("page"):
        words = [
            (word.text, *(float(word[edge]) for edge in ("xmin", "xmax", "ymin", "ymax")))
            for word in page.select("word")
        ]
        for a, b in itertools.combinations(words, 2):
            across, down = min(a[2], b[2]) - max(a[1], b[1]), min(a[4], b[4]) - max(a[3], b[3])
            if across > 2 and down > (a[4] - a[3]) / 3:  # The boxes of two lines in a cell share a seventh.
                yield a[0], b[0]


def test_libreoffice_prints_the_whole_answer_on_page_one_and_text_as_text(subjects, hostile, tmp_path):
    if missing := [program for program in ("soffice", "pdftotext") if not shutil.which(program)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {missing[0]} was found on PATH")
    books = [
        each.report(tmp_path / f"{kind}.xlsx") for kind, each in (subjects | {"text": hostile[1]}).items()
    ]
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    subprocess.run(
        ["soffice", profile, "--headless", "--convert-to", "pdf", "--outdir", tmp_path, *books], check=True
    )
    pages = {
        book.stem: subprocess.check_output(
            ["pdftotext", "-raw", book.with_suffix(".pdf"), "-"], encoding="utf-8"
        ).split("\f")
        for book in books
    }
    for kind, subject in subjects.items():
        opening = Opening(subject.page())
        for line in (opening.answer.title, *opening.answer.text.splitlines(), *opening.caveats):
            assert squeezed(line) in squeezed(pages[kind][0])
        assert list(overprinted(tmp_path / f"{kind}.pdf")) == []
        assert re.findall(r"###|TRUE|\w+_\w+", "".join(pages[kind])) == []
    choices = " ".join(page for page in pages["study"] if "Choices Page" in page)
    assert {"97.5%", "-28.2", "$0.002"} <= set(choices.split())
    printed = squeezed("".join(pages["text"][1:]))
    for text in ('=HYPERLINK("https://example.invalid")', "=1+1", "-2+3", "@SUM(A1)", "<r><t>rich</t></r>"):
        assert text in printed
    assert [bad for bad in ("#NAME", "#VALUE", "Err:") if bad in printed] == []
