import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel

import orceval_nb as oe
from orceval_nb.evaluators import differences, same
from orceval_nb.evaluators.pairing import pair_in_order, pair_unordered
from tests.json_values import json_values


@pytest.mark.parametrize(
    ("evaluator", "output", "reason"),
    [
        (oe.Json([{"sku": "p"}], ordered=False), [{}, {"sku": "p"}], "$[0] is extra: got {}"),
        (oe.Json([1, 1], ordered=False), [1, 2], "$[1] is missing: expected 1; $[1] is extra: got 2"),
        (oe.Json({"floor": None}, subset=True), {}, "$.floor is missing: expected null"),
        (
            oe.Json({"a": {"b": 1}}),
            {"a": {"b": True}, "c": 2},
            "$.a.b: expected 1, got true; $.c is extra: got 2",
        ),
        (oe.Json({"a": 1}), False, 'expected an object, {"a":1}, got a boolean: false'),
        (oe.Json({"a": 1}), "sorry", 'expected one JSON value, got text: "sorry"'),
    ],
)
def test_a_failure_names_each_field(evaluator, output, reason):
    verdict = evaluator.check(output)
    assert (verdict.status, verdict.reason) == ("fail", reason)


@pytest.mark.parametrize(
    ("evaluator", "output"),
    [
        (oe.Json({"a": [{"b": 1}]}, subset=True), {"a": [{"b": 1, "c": 2}], "d": 3}),
        (oe.Json({"a": [[2, 1], [3]]}, ordered=False), {"a": [[3], [1, 2]]}),
        (oe.Json({"id": 1, "a": [{"n": 1}]}, ignore="$..id"), {"a": [{"id": 9, "n": 1}]}),
        (oe.Json('{"a": 1}'), 'Here:\n```json\n{ "a": 1.0 }\n```'),
    ],
)
def test_what_the_settings_allow_passes(evaluator, output):
    assert evaluator.check(output).status == "pass"


@given(json_values, json_values)
def test_values_are_the_same_exactly_when_they_have_no_difference(one, other):
    assert same(one, other) == (not differences(one, other)) == same(other, one)
    assert same(one, one)


small_objects = st.lists(st.dictionaries(st.sampled_from("ab"), st.integers(0, 1)), max_size=4)


@given(small_objects, small_objects, st.randoms(use_true_random=False))
def test_unordered_matching_does_not_depend_on_order(output, expected, random):
    evaluator = oe.Json(subset=True, ordered=False)
    status = evaluator.check(output, expected).status
    shuffled = [random.sample(items, len(items)) for items in (output, expected)]
    assert evaluator.check(*shuffled).status == status
    assert evaluator.check(shuffled[0], output).status == "pass"


@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 4))))
def test_pairing_finds_as_many_pairs_as_trying_everything(allowed):
    def fits(found, expected):
        return (expected, found) in allowed

    items = range(5)
    choices = [[p for p in enumerate(order) if p in allowed] for order in itertools.permutations(items)]
    rising = [
        size
        for size in range(6)
        for sides in itertools.product(itertools.combinations(items, size), repeat=2)
        if set(zip(*sides, strict=True)) <= allowed
    ]
    for pair, most in ((pair_unordered, max(map(len, choices))), (pair_in_order, max(rising))):
        pairs = pair(items, items, fits)
        assert set(pairs) <= allowed
        assert len(dict(pairs)) == len({found for _, found in pairs}) == most


def test_lists_too_long_to_pair_are_an_error_that_names_the_limit():
    assert "2,000" in oe.Json(ordered=False).check(list(range(3000)), list(range(3000))).reason


class Invoice(BaseModel):
    total: float


@pytest.mark.parametrize(
    ("evaluator", "output", "status"),
    [
        (oe.Schema(Invoice), '```json\n{"total": 2}\n```', "pass"),
        (oe.Schema(schema=Invoice, bare=True), '```json\n{"total": 2}\n```', "fail"),
        (oe.Schema(Invoice), {"total": True}, "fail"),
        (oe.Schema({"required": ["a"]}), "I cannot help", "fail"),
        (oe.Schema({"required": ["a"]}), 7, "fail"),
        (oe.Schema({"minItems": 1}), {}, "fail"),
        (oe.Schema({"pattern": "a"}), None, "fail"),
        (oe.Schema({"minimum": 1}), True, "fail"),
        (oe.Schema({"minimum": 1, "minLength": 1}), 2, "pass"),
        (oe.Schema({}), "[1]", "pass"),
        (oe.Schema({}), "prose", "fail"),
        (oe.Schema({"type": "string"}), "42", "pass"),
        (oe.Schema({"enum": ["yes", "no"]}), "yes", "pass"),
        (oe.Schema({"type": "string", "format": "date"}), "2025-13-01", "fail"),
        (oe.Schema({"format": "date-time"}), "2025-01-01 noon", "fail"),
        (oe.Schema({"format": "date-time"}), "2025-01-01T12:00:00Z", "pass"),
        (oe.Schema({"format": "uri"}), "not a link", "fail"),
        (oe.Schema({"$schema": "http://json-schema.org/draft-07/schema#", "format": "uuid"}), "7", "fail"),
        (oe.Schema({"properties": {"format": {"format": "password"}}}), {"format": "x"}, "pass"),
        (oe.Schema({"type": "object"}, negate=True), None, "fail"),
        (oe.Schema({"$defs": {"n": {"type": "integer"}}, "items": {"$ref": "#/$defs/n"}}), [1, "2"], "fail"),
        (
            oe.Schema({"patternProperties": {"^x": {"const": 1}}, "additionalProperties": False}),
            {"x": 1},
            "pass",
        ),
        (
            oe.Schema({"patternProperties": {"^x": {"const": 1}}, "additionalProperties": False}),
            {"x": 2},
            "fail",
        ),
        (oe.Schema({"patternProperties": {"^x": {}}, "additionalProperties": False}), {"y": 1}, "fail"),
        (oe.Schema({"$ref": "#"}), {}, "error"),
    ],
    ids=repr,
)
def test_schema(evaluator, output, status):
    assert evaluator.check(output).status == status


def test_a_format_that_would_pass_every_value_is_refused(monkeypatch):
    with pytest.raises(oe.Error, match=r"'dateTime', which checks nothing\. Did you mean 'date-time'"):
        oe.Schema({"items": {"format": "dateTime"}})
    monkeypatch.delitem(Draft202012Validator.FORMAT_CHECKER.checkers, "uri")
    with pytest.raises(oe.Error, match=r"'uri' cannot be checked.*jsonschema\[format-nongpl\]"):
        oe.Schema({"properties": {"link": {"format": "uri"}}})


SLOW = "^(a|aa)+$"


@pytest.mark.parametrize(
    "schema",
    [
        {"propertyNames": {"$schema": "https://json-schema.org/draft/2020-12/schema", "pattern": SLOW}},
        {"additionalProperties": False, "patternProperties": {SLOW: {}}},
    ],
)
def test_a_pattern_in_a_schema_has_a_time_limit(schema):
    assert "timed out" in oe.Schema(schema).check({"a" * 80 + "!": 1}).reason


def test_a_reference_outside_the_schema_is_refused_and_never_read(tmp_path):
    other = tmp_path / "other.json"
    other.write_text("{}")
    with pytest.raises(oe.Error, match="Nothing is fetched"):
        oe.Schema({"properties": {"a": {"$ref": other.as_uri()}}})


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "text"},
        {"pattern": "("},
        {"$schema": 1},
        {"$ref": "#/$defs/gone"},
        {"unevaluatedProperties": False, "allOf": [{"patternProperties": {SLOW: {}}}]},
    ],
)
def test_an_invalid_schema_is_refused(schema):
    with pytest.raises(oe.Error):
        oe.Schema(schema)


def test_a_model_whose_validators_would_not_run_is_refused():
    class Line(pydantic.BaseModel):
        count: Annotated[int, pydantic.AfterValidator(lambda count: count)]

    class Order(pydantic.BaseModel):
        total: int

        @pydantic.model_validator(mode="after")
        def _positive(self):
            assert self.total > 0

    for model in (pydantic.create_model("Lines", lines=list[Line]), Order):
        with pytest.raises(oe.Error, match="has validators"):
            oe.Schema(model)
    kinds = {"url": pydantic.HttpUrl, "path": Path, "size": pydantic.ByteSize, "items": Sequence[int]}
    assert oe.Schema(pydantic.create_model("Link", **kinds)).check({}).status == "fail"
