from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import orceval_nb as oe
from orceval_nb.judges.labels import Labels
from orceval_nb.store import Store


@pytest.fixture
def record(embedded_ws):
    def made(outputs, name="e", prefix="q"):
        cases = [oe.Case(f"{prefix}{n}", "a", id=str(n)) for n in range(len(outputs))]
        return embedded_ws.record(
            name, cases, [{"case_id": str(n), "output": o} for n, o in enumerate(outputs)]
        )

    return made


def labels_for(run):
    return Labels(Store(run.context.store.path))


def labelled(run):
    return dict(labels_for(run).of(run.stored).select("case_id", "label").rows())


def test_a_label_follows_its_output_and_no_other(record):
    run = record(["a", "b", "42"])
    labels_for(run).set_many(run.stored, {"0": "pass", "1": "fail", "2": "fail"})
    assert labelled(run.regrade([oe.Contains()])) == {"0": "pass", "1": "fail", "2": "fail"}
    assert labelled(record(["a", "c", 42])) == {"0": "pass"}
    assert labelled(record(["a", "b"], prefix="edited")) == {}
    assert labelled(record(["a", "b"], name="another question")) == {}


def test_the_latest_label_holds_and_none_takes_it_away(record):
    run = record(["a", "b"])
    labels = labels_for(run)
    for case_id, label in [("0", "pass"), ("1", "pass"), ("0", None), ("1", "fail"), ("1", "pass")]:
        labels.set(run.stored, case_id, label, note="seen twice")
    assert labels.of(run.stored).drop("labelled_at", "reviewer").rows() == [
        ("1", 1, "pass", "seen twice", None, False)
    ]


def test_people_who_label_at_once_lose_nothing(record):
    run = record(["a"] * 24)
    with ThreadPoolExecutor(4) as people:
        list(people.map(lambda n: labels_for(run).set(run.stored, str(n), "pass"), range(24)))
    assert len(labelled(run)) == 24


def test_labels_come_from_a_sheet_as_people_type_it(record, tmp_path):
    run = record(["a", "b", "c"])
    (tmp_path / "labels.csv").write_text("case_id;repeat;label;note\n0;1;PASS ;\n1;;;\n2;;Fail;rude\n")
    labels_for(run).set_many(run.stored, tmp_path / "labels.csv")
    assert labelled(run) == {"0": "pass", "2": "fail"}
    labels_for(run).set_many(run.stored, pd.DataFrame({"case_id": [0, 1, 2], "label": [0, 1, None]}))
    assert labelled(run) == {"0": "fail", "1": "pass", "2": "fail"}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"case_id": "9", "label": "pass"}, "no case '9'"),
        ({"case_id": "1", "label": "pass", "repeat": 2}, "no repeat 2"),
        ({"case_id": "1", "label": "good"}, 'is "good"'),
        ({"case_id": "0", "label": "fail"}, "labelled in two ways"),
    ],
)
def test_one_bad_label_refuses_them_all(record, bad, message):
    run = record(["a", "b"])
    with pytest.raises(oe.Error, match=message):
        labels_for(run).set_many(run.stored, [{"case_id": "0", "label": "pass"}, bad])
    assert labelled(run) == {}


def test_each_reviewer_has_a_label_and_any_replaces_one_that_names_nobody(record):
    run = record(["a", "b"])
    run.label("0", "pass", reviewer="ann")
    log = run.context.store.catalog("labels")
    [key] = log.get("e").body
    run.label("0", None, reviewer="ann")
    log.put("e", {key.split()[0]: ["fail", "as 0.1.0 stored it"]})
    assert run.labels_pl["label", "check", "reviewer"].rows() == [("fail", None, None)]
    run.label(
        [{"case_id": "0", "label": "pass", "reviewer": "ann"}, {"case_id": "0", "label": 0}], reviewer="bo"
    )
    assert run.labels_pl["reviewer", "label"].rows() == [("ann", "pass"), ("bo", "fail")]
