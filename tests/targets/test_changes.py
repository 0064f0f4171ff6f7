from hypothesis import given
from hypothesis import strategies as st
from temporalio import activity, workflow

from orceval_nb.targets import LLM, Agent, Code, Flow, Switch, Workflow, tool
from orceval_nb.targets.changes import changes


def ask(name, **settings):
    return LLM(name, **{"model": "m", "prompt": f"{name}: {{{{input}}}}"} | settings)


def between(before, after):
    return [tuple(change) for change in changes(Flow("f", before), Flow("f", after))]


def test_each_setting_that_differs_is_named():
    after = ask("a", model="n", prompt="new", temperature=0, enabled=False)
    assert between([ask("a"), ask("gone")], [after, ask("new")]) == [
        ("a", "enabled", True, False),
        ("a", "model", "m", "n"),
        ("a", "prompt", "a: {{input}}", "new"),
        ("a", "setting", {"temperature": None}, {"temperature": 0}),
        ("new", "added", None, "llm"),
        ("gone", "removed", "llm", None),
    ]


def test_a_renamed_step_is_not_an_added_one():
    assert between([Code("a", len)], [Code("b", len)]) == [("b", "renamed", "a", "b")]


def test_code_shows_its_source_and_tools_what_differs():
    one = Code("a", lambda input: 1)
    two = Code("a", lambda input: 2)
    assert between([one], [two]) == [("a", "code", "lambda input: 1", "lambda input: 2")]
    act = tool(lambda: 1, name="act")
    agents = [Agent("a", model="m", tools=tools) for tools in ([], [act], [act.changed(readonly=True)])]
    assert between(agents[:1], agents[1:2]) == [("a", "tool", None, "act")]
    assert between(agents[1:2], agents[2:]) == [
        ("a", "tool", {"act": {"readonly": False}}, {"act": {"readonly": True}})
    ]


def test_only_the_step_that_moved_is_said_to():
    a, b, c = map(ask, "abc")
    assert between([a, b, c], [b, c, a]) == [("a", "moved", "step 1", "step 3")]
    inside = [Switch("s", "{{input}}", {"x": [a]})]
    assert between([a, Switch("s", "{{input}}", {"x": []})], inside) == [
        ("a", "moved", "step 1", "step 1 of s (x)")
    ]


@given(*[st.lists(st.sampled_from("abcd"), min_size=1, unique=True)] * 2)
def test_flows_differ_exactly_when_their_fingerprints_do(before, after):
    before, after = (Flow("f", list(map(ask, names))) for names in (before, after))
    assert bool(changes(before, after)) == (before.fingerprint != after.fingerprint)


def test_workflows_differ_in_their_settings():
    before, after = (Workflow("W", task_queue="q", version=version) for version in ("d.1", "d.2"))
    assert changes(before, after) == [("W", "setting", {"version": "d.1"}, {"version": "d.2"})]


@workflow.defn(name="W")
class Paying:
    @workflow.run
    async def run(self):
        return None


def test_a_workflows_activities_differ_by_name():
    def version(amount):
        @activity.defn
        def pay():
            return amount

        return pay

    @activity.defn
    def notify():
        return "sent"

    before = Workflow(Paying, activities=[version(80)])
    after = Workflow(Paying, activities=[version(60), notify], readonly=["notify"])
    found = [(step.rpartition(".")[2], what, was, now) for step, what, was, now in changes(before, after)]
    assert [text.splitlines()[-1] for side in found[1][2:] for text in side.values()] == [
        "with amount: 80",
        "with amount: 60",
    ]
    assert found[::2] == [
        ("notify", "added", None, "function"),
        ("W", "setting", {"readonly": []}, {"readonly": ["notify"]}),
    ]
