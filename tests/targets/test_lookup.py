import json
import sys
import types

import pytest

import orceval_nb as oe
from orceval_nb.core.values import ABSENT
from orceval_nb.targets.lookup import notebook_targets, target_named


def answer(question, k=3, unread=0):
    return question * k


def test_a_notebook_offers_its_own_functions_and_flows(monkeypatch):
    notebook = types.ModuleType("__main__")
    vars(notebook).update(answer=answer, flow=oe.samples.triage(), loads=json.loads, main=lambda: 0, _=answer)
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    assert notebook_targets() == ["answer", "flow"]
    assert target_named("answer") == target_named(f"{__name__}:answer") == oe.App(answer)
    with pytest.raises(oe.Error, match="There is no function 'anwser'"):
        target_named("anwser")


def test_a_flow_says_what_can_be_varied():
    assert oe.App(answer).parameters() == {"k": 3}
    flow = oe.Flow("f", [oe.Code("find", answer), oe.LLM("say", "stand-in/small", temperature=0.5)])
    found = flow.parameters()
    assert (found["find.k"], found["say.temperature"], found["say.max_tokens"]) == (3, 0.5, ABSENT)
