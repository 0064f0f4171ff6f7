"""Workbooks as LibreOffice prints them."""

import os
import re
import shutil
import subprocess

import pytest

from orceval_nb.views.pages.opening import Opening


def squeezed(text):
    return "".join(text.split())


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
        assert re.findall(r"###|TRUE|\w+_(?!f1)\w+", "".join(pages[kind])) == []
    choices = " ".join(page for page in pages["study"] if "Choices Page" in page)
    assert {"97.5%", "-28.2", "$0.002"} <= set(choices.split())
    printed = squeezed("".join(pages["text"][1:]))
    for text in ('=HYPERLINK("https://example.invalid")', "=1+1", "-2+3", "@SUM(A1)", "<r><t>rich</t></r>"):
        assert text in printed
    assert [bad for bad in ("#NAME", "#VALUE", "Err:") if bad in printed] == []
