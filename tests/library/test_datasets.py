from concurrent.futures import ThreadPoolExecutor

import pytest

from orceval_nb.cases import Case, DatasetWarning
from orceval_nb.core.errors import Error, NotFound
from orceval_nb.core.values import ABSENT
from orceval_nb.evaluators import Calls, Contains
from orceval_nb.library.datasets import Datasets
from orceval_nb.store import Store

pytestmark = pytest.mark.filterwarnings("error::orceval_nb.cases.DatasetWarning")

ROWS = [{"id": name, "input": name * 2, "expected": 1} for name in "abc"]


@pytest.fixture
def datasets(tmp_path):
    return Datasets(Store(tmp_path / "evals"))


@pytest.fixture
def dataset(datasets):
    return datasets.add("d", ROWS, description="Refund tickets", flow="triage")


def expectations(dataset):
    return {case.id: case.expected for case in dataset}


def test_each_change_makes_a_version_and_the_old_ones_stay(datasets, dataset):
    dataset.add(Case("dd", id="d")).edit("a", expected=True).disable("b", "c").enable("c").delete("d")
    assert dataset.duplicate("a", expected=ABSENT).id == "a-copy"
    dataset.describe("New")
    assert (dataset.version, dataset.description, dataset.flow) == (8, "New", "triage")
    assert [(case.id, case.enabled) for case in dataset] == [
        ("a", True),
        ("a-copy", True),
        ("b", False),
        ("c", True),
    ]
    assert dataset["a"].expected is True
    assert expectations(datasets.get("d", 1)) == {"a": 1, "b": 1, "c": 1}
    assert datasets.history("d")["change"][2] == "edited expected of a"


def test_a_change_that_changes_nothing_makes_no_version(dataset):
    assert dataset.edit("a", expected=1).enable("a").describe("Refund tickets").add([]).version == 1


def test_an_unchanged_source_does_nothing_even_after_edits(datasets, dataset):
    dataset.edit("a", expected=2).describe("Edited")
    again = datasets.add("d", ROWS, description="Refund tickets", flow="triage")
    assert (again.version, again["a"].expected, again.description) == (3, 2, "Edited")


def test_a_changed_source_makes_a_version(datasets, dataset):
    again = datasets.add("d", ROWS[1:])
    assert (again.version, list(expectations(again)), again.flow) == (2, ["b", "c"], "triage")


def test_a_changed_source_keeps_edits_and_names_any_that_it_replaces(datasets, dataset):
    dataset.edit("a", expected=2, tags=["mine"]).delete("b").add(Case("x", 5, "x")).edit("c", expected=7)
    changed = [ROWS[0] | {"expected": 3}, ROWS[1], {"id": "n", "input": "n", "expected": 4}]
    with pytest.warns(DatasetWarning, match=r"REPLACED the edited expected of 'a'.*Version 5 has every edit"):
        again = datasets.add("d", changed)
    assert (expectations(again), again["a"].tags) == ({"a": 3, "n": 4, "c": 7, "x": 5}, ("mine",))
    assert datasets.add("d", changed).version == 6
    assert expectations(datasets.add("d", changed, keep_edits=False)) == {"a": 3, "b": 1, "n": 4}


def test_importing_an_export_changes_nothing_then_or_after_later_edits(datasets, dataset, tmp_path):
    path = dataset.edit("a", expected="two").export(tmp_path / "d.csv")
    assert datasets.add("d", path).version == 2
    dataset.edit("a", expected="three")
    again = datasets.add("d", path)
    assert (again.version, again["a"].expected) == (3, "three")


def test_two_people_keep_each_others_changes(datasets, dataset):
    other = datasets["d"]
    dataset.edit("a", expected=2).disable("b")
    other.edit("a", expected=1, tags=["sent with the whole form"])
    assert (other["a"].expected, other["a"].tags, other["b"].enabled) == (
        2,
        ("sent with the whole form",),
        False,
    )


def test_simultaneous_additions_are_all_kept(datasets, dataset):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: datasets["d"].add(Case(number)), range(8)))
    assert (len(datasets["d"]), datasets["d"].version) == (11, 9)


@pytest.mark.parametrize(
    "change",
    [
        lambda stale: stale.edit("a", expected=3),
        lambda stale: stale.edit("a", expected=1),
        lambda stale: stale.delete("a"),
        lambda stale: stale.edit("b", expected=3),
        lambda stale: stale.describe("Mine"),
    ],
)
def test_a_stale_copy_cannot_overwrite_a_change(datasets, dataset, change):
    datasets["d"].edit("a", expected=2).delete("b").describe("Theirs")
    with pytest.raises(Error, match=r"someone changed .* after version 1"):
        change(dataset)
    assert (dataset.refresh().version, expectations(dataset)) == (4, {"a": 2, "c": 1})


def test_a_cell_that_captures_a_case_can_run_again(dataset):
    def captured(number, expected="ok"):
        calls = [{"name": "f", "arguments": {}, "result": number}]
        return Case("q", expected, recorded_calls=calls, origin={"workflow_id": f"w{number}"})

    name = dataset.add(captured(1)).cases[-1].id
    dataset.edit(name, expected="better").add(captured(1)).add(captured(2))
    assert (len(dataset), dataset.version, dataset[name].expected) == (4, 3, "better")
    with pytest.raises(Error, match="already has this case"):
        dataset.add(captured(1, "other"))
    assert dataset.add(Case("q", "other")).cases[-1].id == f"{name}-2"


def test_splitting_gives_each_check_a_case(dataset):
    dataset.edit("a", expected_calls=[{"name": "f"}], metrics=[Contains("x")])
    parts = dataset.split("a")
    assert [(part.id, part.metrics, part.metrics_only) for part in parts] == [
        ("a", (), False),
        ("a-2", (Calls(),), True),
        ("a-3", (Contains("x"),), True),
    ]
    assert (dataset.cases[:3], parts[0].expected_calls) == (parts, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.edit("z", expected=1), "no case 'z'"),
        (lambda d: d.disable("a", "z"), "no case 'z'"),
        (lambda d: d.edit("a", expcted=1), "did you mean 'expected'"),
        (lambda d: d.edit("a", id="b"), "blank or taken"),
        (lambda d: d.edit("a", enabled="no"), "enabled is True or False"),
        (lambda d: d.duplicate("a", id="b"), "blank or taken"),
        (lambda d: d.add(Case("other", id="a")), "already has this case as 'a'"),
        (lambda d: d.add({"text": 1}), "takes an oe.Case"),
        (lambda d: d.split("a"), "nothing to split"),
        (lambda d: d.export("d.txt"), "not a kind of file"),
    ],
)
def test_a_bad_change_is_refused_and_saves_nothing(datasets, dataset, change, message):
    with pytest.raises(Error, match=message):
        change(dataset)
    assert datasets["d"].version == 1


def test_search_matches_name_description_and_flow_without_loading_cases(datasets, dataset, tmp_path):
    datasets.add("Invoices", [])
    for table in (tmp_path / "evals").rglob("*.parquet"):
        table.unlink()
    found = [
        [(d.name, len(d)) for d in datasets.search(text)] for text in ("invoice", "TRIAGE refund", "zebra")
    ]
    assert found == [[("Invoices", 0)], [("d", 3)], []]
    assert datasets.table["cases"].tolist() == [0, 3]


def test_any_source_will_do_as_a_dataset(datasets, dataset, tmp_path):
    unnamed = datasets.of(ROWS)
    assert (datasets.of("d").version, datasets.of(dataset) is dataset) == (1, True)
    assert (unnamed.name, unnamed.key, datasets.names()) == (None, dataset.key, ["d"])
    assert len(unnamed.delete("a")) == 2
    elsewhere = Store(tmp_path / "other")
    assert elsewhere.load_cases(Datasets(elsewhere).of(dataset).key) == dataset.cases
    with pytest.raises(NotFound, match="no dataset 'dd'"):
        datasets.of("dd")


def test_a_dataset_shows_itself_with_markup_as_text(datasets):
    rows = [Case("<script>", 2**62 + 1, "a", metadata={"team": "red"}), Case({"k": 1}, id="b")]
    dataset = datasets.add("<b>", rows, description="<i>")
    page = dataset._repr_html_()
    assert ("&lt;script&gt;" in page, "<script>" in page, "<i>" in page) == (True, False, False)
    assert dataset.frame[["expected", "team"]].iloc[0].tolist() == [2**62 + 1, "red"]
    assert dataset.frame_pl["input"].to_list() == ["<script>", '{"k":1}']
    assert "0 cases" in datasets.add("empty", [])._repr_html_()
    assert "10 of 12 shown" in datasets.add("long", [Case(n) for n in range(12)])._repr_html_()


def test_a_removed_dataset_leaves_the_list_and_keeps_its_versions_and_runs(ws):
    dataset = ws.datasets.add("d", [{"id": "a", "input": "q", "expected": "x"}]).add({"input": "r"})
    run = ws.record("e", dataset, {"a": "x"})
    ws.datasets.remove("d")
    assert ("d" in ws.datasets, list(ws.datasets), len(ws.datasets), len(ws.datasets.table)) == (
        False,
        [],
        0,
        0,
    )
    for use in (lambda: ws.datasets["d"], dataset.refresh, lambda: dataset.disable("a")):
        with pytest.raises(Error, match=r"was removed.*restore\('d'\)"):
            use()
    assert run.regrade([lambda output: output == "x"]).summary.passed == 1
    back = ws.datasets.add("d", ws.datasets.get("d", 2))
    assert (back.version, [case.input for case in back]) == (4, ["q", "r"])


def test_edits_follow_a_case_whose_id_the_source_changes(datasets, tmp_path):
    dataset = datasets.add("d", [{"input": "a"}, {"input": "b"}, {"input": "c"}])
    dataset.edit(dataset.cases[0].id, tags="checked").delete(dataset.cases[2].id)
    (path := tmp_path / "d.csv").write_text("id,input\n1,a\n2,b\n3,c\n")
    shown = datasets.preview("d", path)
    with pytest.warns(DatasetWarning, match="'1' keeps its edited tags; '3' stays deleted"):
        stored = datasets.add("d", path).cases
    assert [(case.id, case.tags) for case in stored] == [("1", ("checked",)), ("2", ())]
    assert (shown.cases, shown.total, datasets.preview("d", path).cases) == (stored, 2, stored)
    assert datasets.preview("d", path, keep_edits=False).total == 3


def test_an_edited_case_is_added_once_more_only_when_asked(dataset):
    case = Case("q", origin={"workflow_id": "w"})
    dataset.edit(dataset.add(case).cases[-1].id, input="other")
    assert len(dataset.add(case)) == 4
    assert [each.input for each in dataset.add(case, again=True).add(case, again=True)][3:] == ["other", "q"]


def test_a_renamed_dataset_keeps_its_versions_and_its_old_name(datasets, dataset):
    datasets.add("other", ROWS)
    datasets.rename("d", "z")
    dataset.edit("a", expected=2)
    assert (datasets.names(), list(datasets.table["name"])) == (["other", "z"], ["other", "z"])
    assert (datasets["d"].name, datasets["z"].version, datasets.get("z", 1)["a"].expected) == ("z", 2, 1)
    assert datasets.add("z", ROWS).version == 2
    with pytest.raises(Error, match="was renamed to 'z'"):
        datasets.add("d", [])
    for taken in ("d", "z"):
        with pytest.raises(Error, match="Another dataset is or was named"):
            datasets.rename("other", taken)
    assert datasets.rename("z", "d").name == "d"


def test_a_removed_dataset_is_restored_as_it_was(datasets, dataset):
    dataset.edit("a", expected=2)
    datasets.rename("d", "z")
    datasets.remove("z")
    assert (datasets.names(), datasets.removed()) == ([], ["z"])
    back = datasets.restore("z")
    assert (back.cases, back.flow, datasets.removed()) == (dataset.cases, "triage", [])
    assert datasets.add("z", ROWS)["a"].expected == 2
