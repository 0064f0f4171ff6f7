import pytest

import orceval_nb as oe
from orceval_nb.analysis.explain.causes import _after_error
from orceval_nb.core.trace import Trace
from tests.analysis.outcomes import recorded


@pytest.fixture
def versions(embedded_ws):
    """Records a version for each (output, case settings), and explains the last."""

    def explained(*each, evaluators=()):
        for output, settings in each:
            run = embedded_ws.record("e", [oe.Case("in", id="a", **settings)], {"a": output}, evaluators)
        return run.explain("a")

    return explained


def test_a_case_that_passed_the_same_test_is_a_regression(versions):
    wanted = {"expected": {"total": 5}}
    found = versions(({"total": 5}, wanted), ({"total": 6}, wanted), ({"total": 6}, wanted))
    assert (found.cause, found.detail) == ("regression", "since e v1")
    assert [(gap.path, gap.actual, gap.expected) for gap in found.differences] == [("$.total", 6, 5)]
    assert "Now: $.total: expected 5, got 6\nCompare" in repr(found)


@pytest.mark.parametrize(
    ("each", "detail"),
    [
        ([("old", {"expected": "old"}), ("old", {"expected": "new"})], "edited expectation"),
        (
            [({"a": 1}, {"expected": {"a": 1}}), ({"a": 1, "b": 2}, {"expected": {"a": 1}})],
            "new fields '$.b'",
        ),
        ([("Sure: 5", {"expected": "It is 5", "metrics": [oe.Contains("5")]})], "only the metrics pass"),
    ],
)
def test_a_stale_expectation(versions, each, detail):
    found = versions(*each)
    assert (found.cause, found.detail) == ("stale_expectation", detail)


def test_a_steady_wrong_label_is_not_blamed_on_the_expectation(embedded_ws):
    recorded(embedded_ws, "pf")
    run = recorded(embedded_ws, "pf")
    assert [run.explain(case_id).cause for case_id in ("c0", "c1")] == ["passed", "never_passed"]


def test_a_label_that_every_version_misses_is_not_offered_for_acceptance(versions):
    found = versions(*[("other", {"expected": "billing"})] * 3)
    assert found.cause == "never_passed"
    assert "accept" not in found.suggestion


def test_an_extra_item_in_a_list_is_a_regression(versions):
    assert versions(([1], {"expected": [1]}), ([1, 2], {"expected": [1]})).cause == "regression"


def test_a_new_check_on_the_same_output_is_named(versions):
    found = versions(
        ("x", {"expected": "x"}), ("x", {"expected": "x", "metrics": [oe.Contains("y", name="y")]})
    )
    assert (found.cause, [verdict.name for verdict in found.failing]) == ("changed_check", ["y"])


@pytest.mark.parametrize(
    ("output", "advice"),
    [
        ({"invoice": {"total": 41, "tax": 7}}, "moved to $.invoice.total"),
        ({"amount": 42, "totals_checked": True}, "moved to $.amount"),
        ({"tax": 7}, "Nothing like it is there"),
    ],
)
def test_a_dead_path_says_where_the_field_went(versions, output, advice):
    settings = {"metrics": [oe.Equals(42, path="$.total")]}
    found = versions(({"total": 42}, settings), (output, settings))
    assert found.cause == "dead_path"
    assert advice in found.suggestion


def test_repeats_that_disagree_are_flaky(embedded_ws):
    found = recorded(embedded_ws, ["ppf"]).explain("c0")
    assert (found.cause, found.repeat, found.text) == (
        "flaky",
        3,
        "It passed 2 of 3 repeats of the same input.",
    )


def test_a_crashed_evaluator_is_not_blamed_on_the_flow(versions):
    def broken(output):
        raise ValueError("no luck")

    found = versions(("x", {}), evaluators=[broken])
    assert found.cause == "evaluator_error"
    assert "no luck" in found.error


def test_a_case_without_an_expectation_is_unchecked(embedded_ws):
    run = embedded_ws.record("e", [oe.Case(1, "x", id="a"), oe.Case(2, id="b")], {"a": "x", "b": "x"})
    assert run.explain("b").cause == "unchecked"
    with pytest.raises(oe.Error, match="no case 'z'"):
        run.explain("z")


def test_mismatched_calls_are_listed(embedded_ws):
    look, pay, mail = ({"name": name, "arguments": {"id": 1}} for name in ("look", "pay", "mail"))
    outputs = [{"case_id": "a", "output": "x", "tool_calls": [look, mail]}]
    found = embedded_ws.record("e", [oe.Case(1, id="a", expected_calls=[look, pay])], outputs).explain("a")
    assert (found.cause, found.missing_calls, found.extra_calls) == ("tool_call_mismatch", [pay], [mail])


def refund(input, steps):
    if input == "crash":
        raise KeyError("currency")
    return {"paid": {"currency": "USD"}}


ROUTED = oe.Flow(
    "routed",
    [
        oe.Switch(
            "route",
            on="{{input}}",
            cases={"hello": [oe.Code("greet", lambda input, steps: "hi")]},
            default=[oe.Code("refund", refund)],
        )
    ],
)


def test_causes_in_a_real_execution(ws):
    metrics = [oe.Equals("USD", step="refund", path="$.currency")]
    run = ws.evaluate(
        "e", ROUTED, [oe.Case(text, id=text, metrics=metrics) for text in ("hello", "crash", "pay")]
    )
    skipped, crashed, moved = map(run.explain, ("hello", "crash", "pay"))
    assert (skipped.cause, skipped.detail) == ("step_skipped", "step 'refund'")
    assert (crashed.cause, crashed.detail) == ("execution_error", "failed in step 'refund'")
    assert crashed.suggestion.startswith("Fix the error")
    assert moved.cause == "dead_path"
    assert "$.paid.currency of step 'refund'" in moved.suggestion


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({}, "Fix the error"),
        ({"outage": "provider"}, "says nothing of the target"),
        ({"outage": "dry run"}, "recorded or sample answer"),
        ({"outage": "override"}, "Change the override"),
        ({"outage": "temporal", "may_have_written": True}, "See what it wrote"),
    ],
)
def test_the_advice_for_an_error_fits_what_ended_the_row(fields, advice):
    assert advice in _after_error(Trace("in", status="failed", error="no", **fields))


def test_a_failure_in_production_is_not_told_to_retry(embedded_ws):
    failed = oe.Execution(Trace("in", status="failed", error="no", workflow_id="a"))
    assert "cannot be retried" in embedded_ws.score("e", [failed], oe.Contains("x")).explain("a").suggestion


def test_an_output_expression_that_does_not_resolve_is_explained(ws):
    cases = [oe.Case(text, "USD", id=text) for text in ("hello", "pay")]
    run = ws.evaluate("e", ROUTED, cases, output="{{steps.refund.currency}}")
    assert [run.explain(case.id).cause for case in cases] == ["step_skipped", "dead_path"]
    assert "{{steps.refund.paid.currency}}" in run.explain("pay").suggestion


def test_a_failure_with_nothing_changed_is_flaky(ws, model_server):
    model_server.script(["yes", "no", "no"])
    step = oe.LLM("ask", model="openai/mock", prompt="{{input}}", api_base=model_server.url)
    run = ws.evaluate("e", step, [oe.Case("in", "yes", id="a")]).again()
    assert (run.explain("a").cause, run.explain("a").detail) == ("flaky", "nothing changed")
    assert run.again(prompts={"ask": "Well? {{input}}"}).explain("a").cause == "regression"


def test_failures_are_grouped_with_the_largest_group_first(embedded_ws):
    assert recorded(embedded_ws, "ppppp").failures_pl.is_empty()
    failures = recorded(embedded_ws, "efpff").failures_pl
    assert failures.select("cause", "alike", "case_id").rows() == [
        ("regression", 3, "c1"),
        ("regression", 3, "c3"),
        ("regression", 3, "c4"),
        ("execution_error", 1, "c0"),
    ]


@pytest.mark.parametrize("checks", [[], [oe.Json()], [oe.Fields()]])
def test_each_mismatch_is_printed_once(embedded_ws, checks):
    case = oe.Case("q", {"total": 111, "city": "Oslo"}, id="a")
    text = repr(embedded_ws.record("e", [case], {"a": {"total": 222, "city": "Rome"}}, checks).explain("a"))
    assert (text.count("222"), text.count("Rome")) == (1, 1)


def test_an_edit_of_metadata_that_a_check_reads_is_no_regression(versions):
    def has_word(output, metadata):
        return metadata["word"] in output

    found = versions(*(("a", {"metadata": {"word": word}}) for word in "ab"), evaluators=[has_word])
    assert (found.cause, found.detail) == ("stale_expectation", "edited metadata")
