import functools
import http
from decimal import Decimal

import pytest

import orceval_nb as oe
from orceval_nb.core.overrides import Overrides
from orceval_nb.targets.changes import Change, changes
from orceval_nb.targets.params import moved


def top(text, k=3, *, marks=(), unused=1):
    return text[:k] + "".join(marks)


def lenient(text, **options):
    return text[: options.get("k", 3)]


def forwarding(text, **options):
    return top(text, **options)


@oe.tool(readonly=True)
def search(query: str, limit: int = 5) -> str:
    return query[:limit]


def flow():
    return oe.Flow(
        "qa",
        [
            oe.Code("cut", top),
            oe.Call("find", search, {"query": "{{input}}"}),
            oe.LLM("answer", "m", "Q: {{input}}", temperature=1, base_model="big"),
            oe.LLM("spare", "m", enabled=False),
        ],
    )


def with_params(target, params, **others):
    return target.with_overrides(Overrides(params=params, **others))


def test_params_reach_keywords_arguments_settings_and_prompts_and_show_as_moves():
    params = {"k": 1, "limit": 2, "answer.temperature": 0, "answer.prompt": "A", "answer.model": "n"}
    cut, find, answer, _ = (changed := with_params(flow(), params)).steps

    assert (cut.params, find.arguments["limit"]) == ({"k": 1}, 2)
    assert (answer.model, answer.prompt, answer.settings) == ("n", "A", {"temperature": 0})
    assert moved(params, flow(), oe.Flow.from_spec(changed.spec())) == [
        "k: 3 → 1",
        "limit: 5 → 2",
        "answer.temperature: 1 → 0",
        'answer.prompt: "Q: {{input}}" → "A"',
        'answer.model: "m" → "n"',
    ]
    assert changes(flow(), changed)[0] == Change("cut", "setting", {"k": 3}, {"k": 1})
    assert with_params(flow(), {"spare.enabled": True, "spare.top_p": 0.5}).steps[3].settings == {
        "top_p": 0.5
    }
    assert with_params(oe.Flow("f", oe.LLM("a", "m", seed=1)), {"seed": None}).steps[0].settings == {}


@pytest.mark.parametrize("fn", [lenient, forwarding, functools.partial(top, k=2)])
def test_a_keyword_is_accepted_however_the_function_takes_it(fn):
    assert with_params(oe.App(fn), {"k": 1}).steps[0].params == {"k": 1}


@pytest.mark.parametrize(
    ("target", "params", "message"),
    [
        (flow(), {"kk": 1}, "no effect.*did you mean 'k'"),
        (flow(), {"temperature": 0}, "write '<step>.temperature'"),
        (flow(), {"answr.seed": 0}, "did you mean 'answer'"),
        (flow(), {"answer.temprature": None}, "did you mean 'temperature'"),
        (flow(), {"answer.prompt": "{{steps.nope}}"}, "no step 'nope'"),
        (flow(), {"spare.seed": 1}, "no effect: step 'spare' is disabled"),
        (flow(), {"unused": 2}, "never reads it"),
        (flow(), {"k": 1, "cut.k": 2}, "twice"),
        (flow(), {"cut.readonly": ["refund"]}, "no keyword 'readonly'"),
        (flow(), {"answer.api_key": "abc"}, "holds a key"),
        (flow(), {"answer.extra_headers": {"Authorization": "abc"}}, "holds a key"),
        (flow(), {"k": object()}, r"params\['k'\] is not JSON"),
        (flow(), {"k": http.HTTPMethod.GET}, "type HTTPMethod, which is stored as plain JSON"),
        (flow(), {"k": [{"a": Decimal(1)}]}, "type Decimal"),
        (flow(), {"k": {1: 0.5}}, "the key 1"),
        (flow(), ["k"], "is a dict"),
        (oe.App(lenient), {"kk": 1}, "no effect"),
        (oe.App(forwarding), {"text": "a"}, "no effect"),
        (oe.Flow("f", [oe.Code("a", top), oe.Code("b", top)]), {"k": 1}, "'a.k'.*'b.k'"),
        (oe.Workflow("Remote", task_queue="q"), {"k": 1}, "is a Workflow"),
    ],
)
def test_a_param_that_would_have_no_effect_or_cannot_be_stored_is_refused(target, params, message):
    with pytest.raises(oe.Error, match=message):
        with_params(target, params)


def test_a_setting_cannot_be_given_by_two_overrides():
    with pytest.raises(oe.Error, match="Both params= and models="):
        with_params(flow(), {"answer.model": "n"}, models="o")


def test_a_run_keeps_and_shows_its_params_and_only_its_published_version_is_evidence(ws):
    ws.datasets.add("letters", [oe.Case("abcd", expected="a")])
    first = ws.evaluate("cut", top, "letters")
    second = first.again(params={"k": 1})

    assert (first.summary.passed, second.summary.passed) == (0, 1)
    assert ws.run("cut").settings["params"] == {"k": 1}
    assert second.compare(first).params == ["k: 3 → 1"]
    assert first.compare(second).params == ["k: 1 → 3"]
    assert "k: 3 → 1" in second._repr_html_()

    published = second.publish()
    assert published.fingerprint == oe.App(top, params={"k": 1}).fingerprint
    ws.gates.set("top", "prod", [oe.Gate("cut", allow_dry=True)])
    assert not ws.gates.check("top", published.version, "prod").passed
    ws.evaluate("cut", ws.flows.get("top", published.version), "letters")
    assert ws.gates.check("top", published.version, "prod").passed


def test_a_param_whose_step_no_row_reaches_makes_the_rows_errors(ws):
    branching = oe.Flow("f", oe.Switch("route", "{{input}}", {"long": oe.Code("cut", top)}))
    missed = ws.evaluate("e", branching, [oe.Case("other", expected=None)], params={"k": 1})
    reached = missed.again(dataset=[oe.Case("other", expected=None), oe.Case("long", expected="l")])

    assert "no effect for 'k': no row reached its step" in missed.rows_pl["error"][0]
    assert (reached.summary.errors, reached.summary.total) == (0, 2)


@pytest.mark.parametrize(("last", "errors"), [("long", 0), ("other", 4)])
def test_a_stop_before_a_param_is_reached_leaves_its_rows_to_the_resume(ws, model_server, last, errors):
    ws.prices.set(model_server.model, input=1000, output=1000)  # A call costs $0.018.
    ask = oe.LLM("ask", model=model_server.model, api_base=model_server.url, max_tokens=6)
    branching = oe.Flow("f", [ask, oe.Switch("route", "{{input}}", {"long": oe.Code("cut", top)})])
    cases = [oe.Case(text, id=str(number)) for number, text in enumerate(["a", "b", "c", last])]
    run = ws.evaluate("e", branching, cases, params={"k": 1}, budget_usd=0.03, concurrency=1)
    assert (run.status, len(model_server.requests)) == ("stopped", 2)

    run.resume(budget_usd=None)

    assert (run.status, run.summary.total, run.summary.errors) == ("done", 4, errors)
    assert len(model_server.requests) == 4
    assert run.spent_usd == pytest.approx(4 * 0.018)


def last_said(messages, k=3):
    return messages[-1]["content"][:k]


def test_a_param_reaches_a_nested_step_of_a_conversation(ws):
    nested = oe.Flow("f", oe.Subflow("inner", oe.Flow("g", oe.Code("cut", last_said))))
    run = ws.evaluate("e", oe.Conversation(nested), [oe.Case(["hello"], expected="h")], params={"k": 1})
    assert run.summary.passed == 1


def test_one_execution_takes_params(ws):
    assert ws.execute(lambda n, k=1: n * k, 2, params={"k": 3}).output == 6
