import io
import shutil
import zipfile

import pytest

import orceval_nb as oe
from orceval_nb.cases import DatasetWarning, read_cases, write_cases
from orceval_nb.cases.readers import archives

pytestmark = pytest.mark.filterwarnings("error::orceval_nb.cases.DatasetWarning")

TABLE = "id,question,scan,expected\na.png,Total?,scans/a.png,12\n"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, bytes(data) if isinstance(data, int) else data)
    return content.getvalue()


@pytest.mark.parametrize("folder", ["", "March/", "March\\"])
def test_a_zipped_table_takes_the_files_that_its_cells_name(read, folder):
    files = {"cases.csv": TABLE, "scans/a.png": "scan", ".DS_Store": "", "scans/Thumbs.db": ""}
    files = {folder + name: data for name, data in files.items()} | {"__MACOSX/._cases.csv": ""}
    (case,) = read("a.ZIP", zipped(files))
    assert case.input == {"question": "Total?", "scan": oe.File(b"scan", "a.png").reference}
    assert (case.id, case.expected) == ("a.png", "12")


def test_an_id_that_is_a_files_name_stays_text(read):
    (case,) = read("a.zip", zipped({"cases.csv": "id,input\na.png,a.png\n", "a.png": "scan"}))
    assert (case.id, case.input) == ("a.png", oe.File(b"scan", "a.png").reference)


def test_files_that_no_case_has_are_named(read):
    content = zipped({"cases.jsonl": '{"input": {"scan": "a.png"}}', "a.png": "scan"})
    with pytest.warns(DatasetWarning, match="'a.png', which no case has"):
        read("a.zip", content)
    assert read("a.zip", content, files="input.scan")[0].input["scan"]["$file"] == "a.png"


def test_a_zipped_export_is_read_back(tmp_path):
    cases = [oe.Case({"scan": oe.File(b"exported", "a.txt")}, 1, "a")]
    (tmp_path / "out").mkdir()
    write_cases(cases, tmp_path / "out" / "cases.xlsx")
    assert read_cases(shutil.make_archive(str(tmp_path / "a"), "zip", tmp_path / "out")) == cases


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.png": ""}, "holds no table"),
        ({"a.csv": TABLE, "b.csv": TABLE}, "the tables 'a.csv' and 'b.csv'"),
        ({"a.csv": TABLE + "b,Total?,scans/b.png,1\n", "scans/a.png": ""}, "line 3.*no file 'scans/b.png'"),
        ({"a.csv": TABLE, "../a.png": ""}, "no path inside it"),
        ({"a.csv": TABLE, "/a.png": ""}, "no path inside it"),
        ({"a.csv": TABLE, "C:\\a.png": ""}, "no path inside it"),
        ({"a.csv": TABLE, "a": "", "a/b": ""}, "cannot be unzipped"),
        ({"a.csv": TABLE, "b": "", "c": "", "d": ""}, "4 files, and the limit is 3"),
        ({"a.csv": 33 << 20}, "over 100 times its size"),
    ],
)
def test_a_zip_that_is_unclear_or_past_the_limits_is_refused(read, monkeypatch, files, words):
    monkeypatch.setattr(archives, "MAX_FILES", 3)
    with pytest.raises(oe.Error, match=words):
        read("a.zip", zipped(files))


def test_a_damaged_zip_and_one_that_unpacks_without_limit_are_refused(read):
    with pytest.raises(oe.Error, match="not a readable zip"):
        read("a.zip", zipped({"a.csv": TABLE})[:-30])
    with pytest.raises(oe.Error, match="unusual compression"):
        read("a.zip", zipped({"a.csv": TABLE}, zipfile.ZIP_BZIP2))
