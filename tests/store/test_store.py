import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import orceval_nb as oe
from orceval_nb.core.values import Cell, dumps
from orceval_nb.store import Store, parts

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


def recorded(ws, name="e", outputs=("a", "x")):
    cases = [oe.Case("first", "a", id="1"), oe.Case("second", "b", id="2")]
    return ws.record(name, cases, dict(zip("12", outputs, strict=True)))


@settings(max_examples=20)
@given(st.lists(st.tuples(values, values | st.just(oe.ABSENT), values), min_size=1, max_size=4))
def test_any_values_come_back_as_they_were_stored(tmp_path_factory, triples):
    ws = oe.Workspace(tmp_path_factory.mktemp("values"))
    cases = [oe.Case(input, expected, id=str(n)) for n, (input, expected, _) in enumerate(triples)]
    run = ws.record("e", cases, {str(n): output for n, (*_, output) in enumerate(triples)})
    stored = ws.run("e").stored
    assert repr(stored.cases()) == repr(cases)
    assert [dumps(row.grade.actual_output) for row in stored.rows()] == [dumps(out) for *_, out in triples]
    assert run.summary.total == len(triples)


def test_a_cell_is_still_a_cell_after_storage(tmp_path):
    store = Store(tmp_path)
    cases = [
        oe.Case(1, Cell("42"), id="a"),
        oe.Case(2, {"n": [Cell("7"), "7"]}, id="b"),
        oe.Case(3, "42", id="c"),
    ]
    plain, nested, text = (case.expected for case in store.load_cases(store.save_cases(cases)))
    assert [type(plain), *map(type, nested["n"]), type(text)] == [Cell, Cell, str, str]


def test_writers_at_once_each_get_their_own_version(tmp_path):
    def count_up(_):
        Store(tmp_path).catalog("thing").update("n", lambda entry: {"n": entry.body["n"] + 1 if entry else 1})
        return recorded(oe.Workspace(tmp_path)).version

    with ThreadPoolExecutor(6) as threads:
        assert sorted(threads.map(count_up, range(12))) == list(range(1, 13))
    assert Store(tmp_path).catalog("thing").get("n").body == {"n": 12}


@pytest.mark.parametrize("name", ["../out", "CON", "a/b:c*?", "名前", "Triage [v2]"])
def test_any_name_stays_inside_the_workspace(tmp_path, name):
    ws = oe.Workspace(tmp_path / "it's a [work]space*")
    recorded(ws, name)
    recorded(ws, name.swapcase() + " ")
    assert ws.run(name).stored.versions == [1]
    assert ws.sql("SELECT count(*) AS n FROM rows WHERE evaluation = ?", [name])["n"].tolist() == [2]
    assert [path.name for path in tmp_path.iterdir()] == ["it's a [work]space*"]


def test_a_copy_works_without_the_original(tmp_path):
    recorded(oe.Workspace(tmp_path / "a"))
    shutil.move(tmp_path / "a", tmp_path / "b")
    assert oe.Workspace(tmp_path / "b").run("e").regrade([oe.Regex("[ax]")]).summary.passed == 2


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "workspace.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(oe.Error, match=r"format 3.*Upgrade"):
        oe.Workspace(tmp_path)


@pytest.mark.parametrize("pattern", ["rows-*.parquet", "manifest.json"])
def test_a_damaged_file_is_named_and_the_other_runs_still_open(embedded_ws, pattern):
    ws = embedded_ws
    damaged = next(recorded(ws, "bad").stored.folder.glob(pattern))
    recorded(ws, "good")
    content = damaged.read_bytes()
    damaged.write_bytes(b"!" + content[1:])
    with pytest.raises(oe.Error, match=damaged.name):
        _ = ws.run("bad").summary
    assert ws.run("good").summary.passed == 1
    with pytest.warns(UserWarning, match=damaged.name):
        assert ws.sql("SELECT DISTINCT evaluation FROM rows")["evaluation"].tolist() == ["good"]
    ws.delete_run("bad", 1)
    assert ws.runs["evaluation"].tolist() == ["good"]


def test_a_deleted_version_keeps_its_number(embedded_ws):
    recorded(embedded_ws)
    recorded(embedded_ws).delete()
    assert recorded(embedded_ws).stored.versions == [1, 3]


def test_a_reader_outlasts_a_merge_and_a_crash_during_one_doubles_nothing(embedded_ws):
    store = embedded_ws._context.store
    source = recorded(embedded_ws).stored
    run, writer = store.create_run(source.manifest)
    for position, row in enumerate(source.rows()):
        writer.add(position, source.case(row.case_id), row, "")
        writer.save(writer.take())
    before = {part.path: part.path.read_bytes() for part in run.parts()}
    reader = run.scan()
    writer.close("stopped", None)
    assert (run.status, reader.collect().height, len(before)) == ("done", 2, 2)
    for path, content in before.items():
        path.write_bytes(content)
    assert parts.scan(run.parts()).collect()["case_id"].to_list() == ["1", "2"]


def test_sql_has_every_view_even_when_empty(embedded_ws):
    views = ["runs", "rows", "verdicts", "steps", "tool_calls", "cases"]
    assert [len(embedded_ws.sql(f"SELECT * FROM {view}")) for view in views] == [0] * 6
    dataset = embedded_ws.datasets.add("d", [oe.Case("q", "a", id="1")])
    embedded_ws.record("e", dataset, [{"case_id": "1", "output": "a", "tool_calls": [{"name": "f"}]}])
    assert [len(embedded_ws.sql(f"SELECT * FROM {view}")) for view in views] == [1, 1, 1, 0, 1, 1]


def test_sql_reads_the_tables_and_nothing_else(embedded_ws, tmp_path):
    recorded(embedded_ws)
    secret = tmp_path / "secret.csv"
    secret.write_text("a\n1\n")
    for query in [
        f"SELECT * FROM '{secret}'",
        f"SELECT * FROM read_text('{embedded_ws.path / 'workspace.json'}')",
        f"SELECT * FROM glob('{tmp_path}/*')",
        f"COPY rows TO '{secret}'",
        "SELECT 1; SELECT 2",
        "SET enable_external_access = true",
        "DROP VIEW rows",
        "SELECT nonsense FROM rows",
    ]:
        with pytest.raises(oe.Error):
            embedded_ws.sql(query)
    assert secret.read_text() == "a\n1\n"


@pytest.mark.parametrize("size", [10_000, 24_000, 26_000, 1_000_000])
def test_long_values_with_escapes_come_back_whole(embedded_ws, size):
    texts = {str(n): f'{n}é\n"' * size for n in range(3)}
    cases = [oe.Case({"text": text}, id=case_id) for case_id, text in texts.items()]
    embedded_ws.record("e", cases, texts, [oe.Regex("é")])
    run = embedded_ws.run("e")
    assert run.rows["actual_output"].tolist() == list(texts.values())
    assert run.stored.cases() == cases


def test_sql_fills_in_nested_fields_that_older_files_lack(embedded_ws):
    recorded(embedded_ws, "old")
    (part,) = embedded_ws.run("old").stored.parts()
    fewer = pl.col("verdicts").list.eval(pl.struct(pl.element().struct.field("status", "name")))
    older = pl.read_parquet(part.path).with_columns(fewer).drop("tool_calls")
    parts.write(older.lazy(), part.path.parent, part.run_id, part.first, part.last, 1)
    query = "SELECT status, actual FROM verdicts WHERE case_id = '1' ORDER BY evaluation DESC"
    assert embedded_ws.sql(query).fillna("").values.tolist() == [["pass", ""]]
    assert embedded_ws.sql("SELECT name FROM tool_calls").empty
    recorded(embedded_ws, "new")
    assert embedded_ws.sql(query).fillna("").values.tolist() == [["pass", ""], ["pass", '"a"']]
