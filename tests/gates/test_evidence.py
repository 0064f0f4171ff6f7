import copy

import pytest

import orceval_nb as oe
from orceval_nb.gates.gate import UNWEAKENED
from tests.gates.steered import Script
from tests.waiting import until

CASES = [oe.Case(text, text.upper(), id=text, critical=text == "a") for text in "abcd"]


@pytest.fixture
def script(ws, tmp_path):
    ws.datasets.add("letters", CASES)
    ws.gates.set("shout", "prod", oe.Gate("e", min_pass_pct=50))
    return Script(tmp_path)


@pytest.fixture
def run(ws, script):
    def run(name, evaluation="e", settings=None, **inputs):
        script.set(name, **inputs)
        return ws.evaluate(evaluation, ws.flows.publish(script.flow(name)), "letters", **settings or {})

    return run


def unmet(ws, version, **given):
    result = ws.gates.check("shout", version, "prod", **given)
    return [finding.requirement for finding in result.findings if not finding.passed]


@pytest.mark.parametrize("how", ["again", "subset", "stopped", "renamed", "repeat", "grown"])
def test_no_later_pass_erases_a_critical_failure(ws, run, script, how):
    first = run("one", a="p" if how in ("subset", "stopped", "renamed", "repeat") else "f")
    script.set("one", a="f")
    if how == "subset":
        first.again(cases=["a"])
    elif how == "stopped":
        stopped = first.again(repeat=1000, concurrency=1, wait=False)
        until(lambda: stopped.progress[0])
        assert stopped.cancel().status == "stopped"
    elif how == "renamed":
        first.again(name="scratch")
    elif how == "repeat":
        first.repeat("a", 1)
    elif how == "grown":
        ws.datasets["letters"].add(oe.Case("e", "E"))
    assert run("one", a="p").summary.pass_pct == 100
    assert unmet(ws, 1) == ["critical cases"]


def test_the_pass_rate_is_pooled_by_case_and_rerunning_failures_does_not_raise_it(ws, run, script):
    ws.gates.set("shout", "prod", oe.Gate("e", min_pass_pct=80))
    first = run("one", b="f", c="f")
    script.set("one", b="p", c="p")
    assert first.again().summary.pass_pct == 100
    assert "its cases pass 75.0% of the time" in ws.gates.check("shout", 1, "prod").reasons[0]
    second = run("two", b="fpppppp")
    second.repeat("b", 5)
    assert unmet(ws, 2) == ["pass rate"]


def test_only_a_promotion_of_that_version_to_that_environment_settles_its_failures(ws, run):
    run("one", a="f")
    ws.flows.promote("shout", 1, to="dev")
    run("two")
    ws.flows.promote("shout", 2, to="prod")
    run("one", a="p")
    assert "critical cases" in unmet(ws, 1)
    ws.flows.promote("shout", 1, to="prod", force="the index was down")
    run("one")
    assert unmet(ws, 1) == []
    ws.flows.rollback("shout", "prod")
    assert "critical cases" in unmet(ws, 1)


def test_setting_aside_and_deleting_are_noted_and_logged(ws, run):
    first, second = run("one", a="f"), run("one", a="f")
    run("one", a="p")
    with pytest.raises(oe.Error, match="takes the reason"):
        first.set_aside(" ")
    for _ in range(2):
        first.set_aside("the index was down")
    assert unmet(ws, 1) == ["critical cases"]
    assert (first.reason_set_aside, first.is_evidence, second.is_evidence) == (
        "the index was down",
        False,
        True,
    )
    second.delete("so was the cache")
    first.delete()
    notes = ws.flows.promote("shout", 1, to="prod").notes
    assert notes[:2] == ["e v1 was set aside: the index was down", "e v2 was deleted: so was the cache"]
    assert ws.flows.log_pl()["action", "evidence", "reason"].rows() == [
        ("set aside", "e v1", "the index was down"),
        ("deleted", "e v2", "so was the cache"),
        ("deleted", "e v1", None),
        ("promoted", "e v3", None),
    ]


def test_a_deleted_failure_or_baseline_blocks_until_a_reason_is_logged(ws, run):
    run("one", a="f").delete()
    earned = run("one", a="p")
    assert unmet(ws, 1) == ["no deleted evidence"]
    assert ws.gates.check("shout", 1, "prod").needs_only_reason
    ws.flows.promote("shout", 1, to="prod", reason="the index was down")
    run("one")
    run("two")
    assert unmet(ws, 1) == unmet(ws, 2) == []
    earned.delete()
    assert unmet(ws, 2) == ["no deleted evidence"]


def test_renaming_hides_no_failure_and_a_gated_name_stays(ws, run):
    run("one", "scratch", a="f").rename("elsewhere")
    passing = run("one", a="p")
    assert unmet(ws, 1) == ["critical cases"]
    with pytest.raises(oe.Error, match="'e' gates 'shout' into 'prod', so it keeps its name"):
        passing.rename("f")


def test_the_version_in_place_is_held_to_the_run_that_promoted_it(ws, run):
    run("one")
    ws.flows.promote("shout", 1, to="prod")
    assert unmet(ws, 1) == []
    run("one", b="f").compare().confirm()
    assert unmet(ws, 1) == ["no regression"]


EDITS = {
    "disable": lambda data, case: data.disable(case),
    "delete": lambda data, case: data.delete(case),
    "accept": lambda data, case: data.edit(case, expected="?"),
    "metadata": lambda data, case: data.edit(case, metadata={"want": "?"}),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("case", "ab")
def test_weakening_a_critical_or_regressed_case_needs_a_reason(ws, run, edit, case):
    run("one")
    ws.flows.promote("shout", 1, to="prod")
    run("two", **{case: "f"})
    EDITS[edit](ws.datasets["letters"], case)
    run("three", **{case: "p" if edit == "metadata" else "f"})
    assert unmet(ws, 3) == ["unweakened cases"]
    event = ws.flows.promote("shout", 3, to="prod", reason="the old answer was wrong")
    assert (event.action, ws.flows.log()["reason"].iloc[-1]) == ("promoted", "the old answer was wrong")
    assert unmet(ws, 3) == []


def test_other_edits_do_not_block_and_a_reason_waives_nothing_else(ws, run):
    run("one")
    ws.flows.promote("shout", 1, to="prod")
    ws.datasets["letters"].add(oe.Case("e", "E", critical=True)).disable("d").edit("a", tags=["new"])
    run("two")
    assert unmet(ws, 2) == []
    ws.datasets["letters"].edit("a", critical=False)
    run("two", b="f")
    assert unmet(ws, 2) == ["unweakened cases", "no regression"]
    assert unmet(ws, 2, reason="it matters less") == ["no regression"]


@pytest.mark.parametrize(
    ("case", "before", "now", "blocking"),
    [
        ("b", "ppf", "fpp", []),
        ("b", "p", "f" + "p" * 20, []),
        ("b", "p", "fpp", ["no regression"]),
        ("b", "ppf", "f", ["no regression"]),
        ("a", "ppf", "fpp", ["critical cases", "no regression"]),
    ],
)
def test_a_confirmation_clears_only_a_case_as_flaky_on_both_sides(ws, run, case, before, now, blocking):
    run("one", **{case: before})
    ws.flows.promote("shout", 1, to="prod")
    second = run("two", **{case: now})
    assert "no regression" in unmet(ws, 2)
    second.compare().confirm()
    assert unmet(ws, 2) == blocking


def test_edited_metadata_is_a_changed_test_only_where_a_check_reads_it(ws):
    def matches(output, metadata):
        return output == metadata["want"]

    data = ws.datasets.add("d", [oe.Case("a", id="a", metadata={"want": "A"})])
    runs = [
        ws.evaluate(name, lambda input: input, "d", check)
        for name, check in (("x", matches), ("y", oe.Regex("a")))
    ]
    data.edit("a", metadata={"want": "a"})
    changes = [run.again().compare().table["change", "edited"].row(0) for run in runs]
    assert changes == [("changed_test", "metadata"), ("unchanged", None)]


LIMIT = 1


def test_pin_of_the_first_release_is_held_to_what_its_evaluator_next_reads(ws, script, monkeypatch):
    flow = ws.flows.publish(script.flow("one"))

    def is_short(output):
        return len(output) <= LIMIT

    def as_first_released(entry):
        pin = (body := copy.deepcopy(entry.body))["prod"]["pins"]["e"]
        pin["evaluators"] = pin.pop("shallow")
        return body

    first = ws.evaluate("e", flow, "letters", [is_short])
    ws.gates.set("shout", "prod", oe.Gate("e"))
    ws.gates._catalog.update("shout", as_first_released)
    assert unmet(ws, 1) == []
    monkeypatch.setitem(globals(), "LIMIT", 99)
    ws.evaluate("e", ws.flows.publish(script.flow("two")), "letters", [is_short])
    assert (unmet(ws, first.target_version), unmet(ws, 2)) == ([], ["evidence"])


def test_renaming_or_removing_a_dataset_erases_no_failure(ws, run, script):
    first = run("one")
    ws.datasets.rename("letters", "renamed")
    assert unmet(ws, 1) == []
    ws.datasets["renamed"].add(oe.Case("e", "?!", id="e", critical=True))
    failed = first.again()
    listed = ws.sql("SELECT dataset FROM runs UNION SELECT dataset FROM cases")["dataset"]
    assert {first.dataset_name, failed.dataset.name, *listed} == {"renamed"}
    assert ws.prepare("renamed").name == "e"
    assert ws.gates.table_pl["dataset"].to_list() == ["renamed"]
    ws.datasets.remove("renamed")
    assert unmet(ws, 1) == ["evidence"]
    ws.datasets.add("renamed", CASES)
    first.again()
    assert unmet(ws, 1) == [UNWEAKENED]


def test_a_deletion_is_logged_under_a_name_that_a_rename_has_freed(ws, run):
    run("one", "scratch").delete()
    run("one", "scratch").rename("elsewhere")
    run("one", "scratch", a="f").delete()
    run("one", a="p")
    assert unmet(ws, 1) == ["no deleted evidence"]


def test_deleting_a_run_does_not_hide_a_critical_case_that_was_added_and_taken_out(ws, run):
    run("one")
    ws.flows.promote("shout", 1, to="prod")
    ws.datasets.add("letters", [*CASES, oe.Case("e", "E", id="e", critical=True)])
    run("two", e="f").delete()
    ws.datasets.add("letters", CASES)
    run("three")
    assert unmet(ws, 3) == ["no deleted evidence"]


@pytest.mark.filterwarnings("ignore:.*is damaged")
def test_one_logged_reason_answers_for_a_deleted_run_of_unknown_version(ws, run):
    run("one")
    ws.flows.promote("shout", 1, to="prod")
    (run("one", settings={"cases": ["b"]}).stored.folder / "manifest.json").write_text("{")
    ws.delete_run("e", 2)
    assert unmet(ws, 1) == ["no deleted evidence"]
    assert ws.flows.promote("shout", 1, to="prod", reason="a bad disk").reason == "a bad disk"
    run("two")
    assert unmet(ws, 1) == unmet(ws, 2) == []
