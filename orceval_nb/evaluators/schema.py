"""Checks against a JSON Schema."""

import copy
import functools
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from orceval_nb.core.equality import type_name
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, Json, clip, to_json
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators.base import Evaluator, Outcome
from orceval_nb.evaluators.subject import wrong_type
from orceval_nb.evaluators.user_code import TIMEOUT, within
from orceval_nb.paths import patterns
from orceval_nb.paths.json_text import json_in, parse_json
from orceval_nb.paths.jsonpath import path_to

_MOST_SHOWN = 5
_OTHER_KEYWORDS = {
    *("title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly", "id"),
    *("definitions", "then", "else", "minContains", "maxContains", "exclusiveMinimum", "exclusiveMaximum"),
}
_FORMATS = {
    *("date-time", "date", "time", "duration", "email", "idn-email", "hostname", "idn-hostname"),
    *("ipv4", "ipv6", "uri", "uri-reference", "iri", "iri-reference", "uri-template", "uuid", "regex"),
    *("json-pointer", "relative-json-pointer"),
}
_MEANT_FORMATS = {name.replace("-", ""): name for name in _FORMATS} | {"url": "uri"}
# By the standard, these keywords let through a value of any other type.
_ABOUT = {
    "an object": {"properties", "required", "additionalProperties", "minProperties", "maxProperties"},
    "a list": {"items", "prefixItems", "contains", "minItems", "maxItems", "uniqueItems"},
    "text": {"pattern", "minLength", "maxLength"},
    "a number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}


class Schema(Evaluator):
    """Passes when the value fits a JSON Schema. Schema({}) asks only for JSON.

    Text is read as the JSON that it holds, unless the schema describes text. Nothing is fetched for a $ref.
    A top level without `type` must have the type that its keywords speak of. Custom formats are not checked.
    """

    kind: ClassVar[str] = "schema"

    json_schema: dict[str, Json] = Field(kw_only=False)
    """A JSON Schema, or a pydantic model to take one from. It can be given as schema=."""
    bare: bool = False
    """Text must be JSON and nothing else: no code fence and no prose."""

    def __init__(self, /, *values: Any, **settings: Any) -> None:
        # pydantic has an attribute called schema, so the field cannot be.
        given = [settings.pop("schema")] if "schema" in settings else []
        super().__init__(*values, *given, **settings)

    def compare(self, actual: Json) -> Outcome:
        # Alternatives within alternatives can take any length of time.
        return within(TIMEOUT, "Schema", lambda: self._verdict(actual))

    def _verdict(self, actual: Json) -> Verdict:
        value, schema = actual, self.json_schema
        if isinstance(actual, str) and not _describes_text(schema):
            value = parse_json(actual) if self.bare else json_in(actual)
            if value is ABSENT:
                raise wrong_type("nothing but JSON" if self.bare else "one JSON value", actual)
        implied = [name for name, keywords in _ABOUT.items() if keywords & schema.keys()]
        if implied and "type" not in schema and type_name(value) not in implied:
            raise wrong_type(" or ".join(implied), value)
        faults = list(islice(self._validator.iter_errors(value), _MOST_SHOWN))
        if not faults:
            return Verdict("pass", None, "fits the schema")
        reason = "; ".join(f"{path_to(fault.absolute_path)}: {clip(fault.message, 200)}" for fault in faults)
        unfit = any(fault.validator == "type" and not fault.absolute_path for fault in faults)
        return Verdict("fail", None, f"expected to fit the schema, but {reason}", unfit=unfit)

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, SchemaError, validators
        from referencing import Registry

        if not isinstance(self.json_schema.get("$schema", ""), str):
            raise Error("Schema was given an invalid schema: $schema must be text.")
        draft: Any = validators.validator_for(self.json_schema, default=Draft202012Validator)
        try:
            draft.check_schema(self.json_schema, format_checker=None)
        except SchemaError as fault:
            raise Error(
                f"Schema was given an invalid schema: at {fault.json_path}, {fault.message}."
            ) from None
        schema = _checked_copy(self.json_schema, draft)
        return _with_timed_patterns(draft)(schema, registry=Registry(), format_checker=_formats_of(draft))

    @field_validator("json_schema", mode="before")
    @classmethod
    def _is_json(cls, schema: object) -> Json:
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            if _runs_users_code(schema.__pydantic_core_schema__):
                raise Error(
                    f"{schema.__name__} has validators, which a JSON Schema cannot hold. Call it in an "
                    "evaluator function, or to check its shape alone, give Schema its JSON Schema."
                )
            schema = schema.model_json_schema()
        return to_json(schema, "The schema")

    @model_validator(mode="after")
    def _is_valid(self) -> Self:
        _ = self._validator
        return self


def _runs_users_code(part: object) -> bool:
    """Whether a part of pydantic's core schema validates with a function that is not pydantic's own."""
    if isinstance(part, dict):
        if str(part.get("type")).startswith("function-") and isinstance(call := part.get("function"), dict):
            function = getattr(call["function"], "func", call["function"])
            if not str(getattr(function, "__module__", "")).startswith("pydantic"):
                return True
        part = list(part.values())
    return isinstance(part, list | tuple) and any(map(_runs_users_code, part))


def _describes_text(schema: Json) -> bool:
    if not isinstance(schema, dict):
        return False
    if "type" in schema:
        return "string" in schema["type"]
    choices = [*schema.get("enum", []), schema.get("const")]
    return (
        bool(schema.keys() & {"pattern", "minLength", "maxLength", "format"})
        or any(isinstance(choice, str) for choice in choices)
        or any(_describes_text(part) for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, []))
    )


def _checked_copy(schema: Json, draft: Any) -> Json:
    """Refuse bad patterns, and references that lead nowhere or outside the schema."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import specification_with

    root = specification_with(draft.ID_OF(draft.META_SCHEMA)).create_resource(copy.deepcopy(schema))
    waiting = [(root, Registry().resolver_with_root(root))]
    keywords: set[str] = set()
    while waiting:
        resource, resolver = waiting.pop()
        waiting += [(part, resolver.in_subresource(part)) for part in resource.subresources()]
        part = resource.contents if isinstance(resource.contents, dict) else {}
        keywords |= part.keys()
        _refuse_unknown_keywords(part, draft, top=resource is root)
        _refuse_unchecked_format(part.get("format"), draft)
        # On meeting $schema, jsonschema would go back to its own keywords, whose patterns have no limit.
        part.pop("$schema", None)
        for pattern in [part.get("pattern", ""), *part.get("patternProperties", ())]:
            patterns.compiled(pattern)
        try:
            resolver.lookup(part.get("$ref", "#"))
        except (Unresolvable, ValueError):
            raise Error(
                f"The schema refers to {part['$ref']!r}, which is not in it. "
                "Nothing is fetched: put it under $defs."
            ) from None
    if keywords >= {"unevaluatedProperties", "patternProperties"}:
        raise Error(
            "A schema cannot have both patternProperties and unevaluatedProperties, because its patterns "
            "could not be given a time limit. Use additionalProperties."
        )
    return root.contents


def _refuse_unknown_keywords(part: dict[str, Json], draft: Any, top: bool) -> None:
    """Refuse unknown schema keywords. The standard ignores them, so a typo would pass every value."""
    known = _OTHER_KEYWORDS.union(draft.VALIDATORS)
    unknown = [key for key in part if key not in known and not key.startswith(("$", "x-"))]
    for key in unknown:
        for meant in get_close_matches(key, draft.VALIDATORS, n=1, cutoff=0.85):
            raise Error(f"The schema has the key {key!r}, which checks nothing. Did you mean {meant!r}?")
    if top and unknown and part.keys().isdisjoint(draft.VALIDATORS):
        raise Error(
            f"The schema would accept any value: JSON Schema has no keyword {unknown[0]!r}. "
            'Write it as {"type": "object", "properties": {...}, "required": [...]}.'
        )


def _refuse_unchecked_format(name: Json, draft: Any) -> None:
    """Refuse a misspelt format, and one whose package is missing. jsonschema would pass every value."""
    if not isinstance(name, str) or name in _formats_of(draft).checkers:
        return
    if name in _FORMATS:
        raise Error(
            f"The format {name!r} cannot be checked, since a package is missing. "
            "Install it with: pip install --upgrade 'jsonschema[format-nongpl]'"
        )
    if meant := _MEANT_FORMATS.get(name.lower().replace("-", "").replace("_", "")):
        raise Error(f"The schema has the format {name!r}, which checks nothing. Did you mean {meant!r}?")


def _formats_of(draft: Any) -> Any:
    """A checker of the draft's formats, and of those that later drafts added."""
    from jsonschema import Draft202012Validator, FormatChecker

    checker = FormatChecker(())
    checker.checkers = {**Draft202012Validator.FORMAT_CHECKER.checkers, **draft.FORMAT_CHECKER.checkers}
    return checker


@functools.cache
def _with_timed_patterns(draft: Any) -> Any:
    """The draft's validator, with a time limit on the keywords that run a regular expression."""
    from jsonschema import ValidationError, validators

    def found(pattern: str, text: str) -> bool:
        return patterns.matches(patterns.compiled(pattern), text)

    def pattern(validator: Any, pattern: str, value: Json, schema: Json) -> Iterator[Any]:
        if isinstance(value, str) and not found(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def pattern_properties(validator: Any, parts: Json, value: Json, schema: Json) -> Iterator[Any]:
        for pattern, part in parts.items():
            for key in value if isinstance(value, dict) else ():
                if found(pattern, key):
                    yield from validator.descend(value[key], part, path=key, schema_path=pattern)

    def additional_properties(validator: Any, rule: Json, value: Json, schema: Json) -> Any:
        keys, covering = value if isinstance(value, dict) else (), schema.get("patternProperties", ())
        covered = {key: True for key in keys if any(found(pattern, key) for pattern in covering)}
        named = {"properties": covered | schema.get("properties", {})}
        return draft.VALIDATORS["additionalProperties"](validator, rule, value, named)

    return validators.extend(  # type: ignore[no-untyped-call]
        draft,
        {
            "pattern": pattern,
            "patternProperties": pattern_properties,
            "additionalProperties": additional_properties,
        },
    )
