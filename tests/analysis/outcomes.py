"""Real stored runs from a pattern of results."""

import json

import orceval_nb as oe

_OUTPUTS = {"p": {"output": "right"}, "f": {"output": "wrong"}, "e": {}}


def recorded(ws, results, name="e", **columns):
    """A run from a text for each case, with a letter for each repeat: pass, fail or error."""
    results = results if isinstance(results, dict) else {f"c{n}": text for n, text in enumerate(results)}
    cases = [oe.Case(case_id, "right", id=case_id) for case_id in results]
    outputs = [
        {"case_id": case_id, "repeat": repeat, "output": float("nan"), **_OUTPUTS[letter]}
        | {column: values[place] for column, values in columns.items()}
        for place, (case_id, text) in enumerate(results.items())
        for repeat, letter in enumerate(text, 1)
    ]
    return ws.record(name, cases, outputs)


def lines_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
