import sys
import threading

import numpy as np
import pytest

import orceval_nb as oe
from orceval_nb.core.trace import StepTrace, Trace
from orceval_nb.evaluators import as_evaluator, from_spec


@pytest.mark.parametrize(
    ("result", "status", "score"),
    [
        (True, "pass", None),
        (np.False_, "fail", None),
        (0.5, "pass", 0.5),
        (np.float32(0.25), "fail", 0.25),
        (0, "fail", 0),
        (oe.Verdict("fail", 0.9, "no"), "fail", 0.9),
        (oe.Verdict("pass", float("nan")), "pass", None),
        *[
            (result, "error", None)
            for result in (
                None,
                "False",
                "pass",
                float("nan"),
                7,
                -1,
                [False],
                (False, "why"),
                {"pass": False},
            )
        ],
        (np.array([True, False]), "error", None),
        (oe.Verdict("ok"), "error", None),
        (oe.Verdict("pass", 7), "error", None),
    ],
    ids=repr,
)
def test_only_a_clear_result_can_pass(result, status, score):
    verdict = as_evaluator(lambda output: result).check("a")
    assert (verdict.status, verdict.score) == (status, score)


def test_a_function_takes_what_it_names_and_can_still_be_called():
    @oe.evaluator(name="sum", path="$.n", threshold=0.9)
    async def adds_up(steps, expected, /, output, *, input, calls, limit=3):
        return (steps, expected, output, input, calls, limit) == ({"a": 4}, 2, 1, "q", [], 3)

    trace = Trace(steps=(StepTrace("1", "a", "code", output=4),))
    verdict = adds_up.check({"n": 1}, {"n": 2}, calls=[], input="q", trace=trace)
    assert (verdict.name, verdict.status) == ("sum", "pass")
    assert adds_up.check({"n": 1}, calls=[]).status == "skipped"
    assert oe.evaluator(lambda text: text == "a")("a") is True


def test_an_optional_expectation_is_not_required():
    assert as_evaluator(lambda output, expected=None: expected is None).check("a").status == "pass"


def test_a_parameter_that_cannot_be_filled_is_refused():
    with pytest.raises(oe.Error, match=r"takes 'answer'.*'expected'"):
        oe.evaluator(lambda output, answer: True)


def test_raising_exiting_and_hanging_are_errors_even_when_negated():
    never = threading.Event()
    reasons = [
        oe.evaluator(fn, negate=True, timeout=timeout).check("a")
        for fn, timeout in [
            (lambda output: 1 / 0, 30),
            (lambda output: sys.exit(1), 30),
            (lambda output: never.wait(), 0.05),
        ]
    ]
    never.set()
    assert {verdict.status for verdict in reasons} == {"error"}
    assert reasons[0].reason == "ZeroDivisionError: division by zero"
    assert "timed out after 0.05 s" in reasons[2].reason


def test_a_function_cannot_alter_what_later_checks_see():
    assert oe.AllOf(lambda output: output.pop() == 1, oe.Equals([1])).check([1]).status == "pass"


def test_a_shared_verdict_is_not_altered_by_negation():
    shared = oe.Verdict("pass")
    negated = oe.evaluator(lambda output: shared, negate=True)
    assert [negated.check("a").status for _ in range(2)] == ["fail", "fail"]


SOURCE = """
import orceval_nb as oe

class Shorter(oe.Evaluator):
    label: str = "words"
    words: int = 2

    def compare(self, actual):
        return oe.Verdict.of(len(actual.split()) < self.words)

@oe.evaluator
def polite(output):
    return "please" in output
"""


def test_stored_user_code_is_imported_only_when_used_and_refused_when_changed(tmp_path, monkeypatch):
    (tmp_path / "my_checks.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    import my_checks

    subclass, function = my_checks.Shorter(words=3, negate=True).spec(), my_checks.polite.spec()
    (tmp_path / "my_checks.py").rename(tmp_path / "moved_checks.py")
    subclass["class"] = subclass["class"] | {"module": "moved_checks"}
    function["function"]["module"] = "moved_checks"
    restored = [from_spec(subclass), from_spec(function)]
    assert [each.describe() for each in restored] == [
        'Shorter(label="words", words=3, negate=true)',
        "polite()",
    ]
    assert "moved_checks" not in sys.modules

    assert [each.check("one two please").status for each in restored] == ["pass", "pass"]
    subclass["class"] = subclass["class"] | {"fingerprint": "0"}
    assert "has changed" in from_spec(subclass).check("a").reason


def test_a_subclass_that_takes_expected_is_skipped_without_it():
    class Differs(oe.Evaluator):
        def compare(self, actual, expected):
            return actual != expected

    assert [Differs().check("a", e).status for e in ("b", "a", oe.ABSENT)] == ["pass", "fail", "skipped"]


def test_a_redefined_function_is_picked_up_on_request():
    cell = {"oe": oe, "__name__": "__main__"}
    exec("@oe.evaluator\ndef good(output): return False", cell)
    first = oe.AllOf(cell["good"])
    exec("@oe.evaluator\ndef good(output): return True", cell)
    assert (first.check("a").status, first.refreshed().check("a").status) == ("fail", "pass")


def test_keywords_hold_the_expected_value_and_the_input():
    differs = oe.evaluator(lambda output, **rest: output not in (rest.get("expected"), rest["input"]))
    assert [differs.check(output, "e", input="i").status for output in "eix"] == ["fail", "fail", "pass"]
    assert (
        oe.evaluator(lambda output, expected_output: output == expected_output).check(1, 1).status == "pass"
    )


def test_a_verdict_is_true_only_if_it_passed():
    assert [bool(oe.Verdict(status)) for status in ("pass", "fail", "error", "skipped")] == [True] + [
        False
    ] * 3

    @oe.evaluator
    def both(output):
        return oe.Verdict.of("a" in output) and oe.Verdict.of("b" in output)

    assert both.check("b").status == "fail"


@pytest.mark.parametrize(("threshold", "status"), [(0.9, "fail"), (0.6, "pass"), (50, "pass")])
def test_a_score_from_a_subclass_is_held_to_its_threshold(threshold, status):
    class Overlap(oe.Evaluator):
        threshold: float

        def compare(self, actual):
            return 0.6

    assert Overlap(threshold=threshold).check("a").status == status


def test_a_stored_subclass_grades_alike_before_its_module_is_imported(embedded_ws, tmp_path, monkeypatch):
    (tmp_path / "ceiling_checks.py").write_text("import orceval_nb as oe\nclass Brief(oe.MaxTokens): ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    spec = __import__("ceiling_checks").Brief(5, path="$.tokens").spec()
    (tmp_path / "ceiling_checks.py").rename(tmp_path / "moved_ceilings.py")
    check = from_spec(spec | {"class": spec["class"] | {"module": "moved_ceilings"}})
    case = oe.Case("q", {"text": "right", "tokens": 1}, id="a")
    run = embedded_ws.record("e", [case], {"a": {"text": "wrong", "tokens": 1}}, [check])
    assert run.verdicts["status"].tolist() == ["fail", "pass"]
