import base64
import copy
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

import orceval_nb as oe
from orceval_nb.llm import Price
from orceval_nb.temporal.history.decoding import one_or_many
from orceval_nb.temporal.history.spans import Spans
from orceval_nb.temporal.history_files import read_history

USAGE = {"prompt_tokens": 20, "completion_tokens": 10}


def payloads(*values):
    def text(value):
        return base64.b64encode(value.encode()).decode()

    return {
        "payloads": [
            {"metadata": {"encoding": text("json/plain")}, "data": text(json.dumps(v))} for v in values
        ]
    }


def history(*activities, result=None, attempt=1, after="Timeout"):
    """A history of (name, arguments, result) activities, with one event a second."""
    events = [("workflowExecutionStarted", {"workflowType": {"name": "Agent"}, "input": payloads("hi")})]
    failure = {"message": "no", "cause": {"message": "later", "applicationFailureInfo": {"type": after}}}
    for name, arguments, answer in activities:
        scheduled = {"scheduledEventId": len(events) + 1}
        events += [
            ("activityTaskScheduled", {"activityType": {"name": name}, "input": payloads(*arguments)}),
            ("activityTaskStarted", {**scheduled, "attempt": attempt, "lastFailure": failure}),
            ("activityTaskCompleted", {**scheduled, "result": payloads(answer)}),
        ]
    events.append(("workflowExecutionCompleted", {"result": payloads(result)}))
    return {
        "events": [
            {
                "eventId": n,
                "eventTime": datetime.fromtimestamp(n, UTC).isoformat(),
                f"{kind}EventAttributes": body,
            }
            for n, (kind, body) in enumerate(events, 1)
        ]
    }


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("histories") / "history.json"

    def read(content, encoding="utf-8"):
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding=encoding)
        return read_history(path, prices={"tiny": Price(1, 2)})

    return read


def test_an_execution_starts_at_its_first_event(read):
    assert read(history(("look_up", [], 1))).started_at == datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)


def test_public_histories_read_as_their_oracle_says(public_data):
    folder = public_data / "temporal_histories"
    oracle = json.loads((folder / "oracle.json").read_text())
    assert len(oracle) == 17
    for name, known in oracle.items():
        execution = oe.Execution.from_history(folder / name)
        assert (execution.target, execution.status, execution.input, execution.output) == (
            known["workflow_type"],
            known["status"],
            one_or_many(known["input"]),
            one_or_many(known["result"]),
        ), name
        # The oracle lists the calls that a workflow made, and not the updates that it took.
        steps = [step for step in execution.steps if step.kind != "update"]
        assert [(step.kind, step.name, step.status, step.input, step.output) for step in steps] == [
            (
                step["kind"],
                step["name"],
                step["status"],
                one_or_many(step["input"]),
                one_or_many(step["result"]),
            )
            for step in known["steps"]
        ], name
        for found, expected in [(execution, known), *zip(steps, known["steps"], strict=True)]:
            assert "failure" not in expected or expected["failure"][-1] in found.error, name
            assert "attempt" not in expected or expected["attempt"] == found.attempt, name
        assert execution.to_case().input == execution.input


def test_a_chat_history_becomes_a_case_with_its_real_messages(public_data):
    path = public_data / "temporal_histories/python_customer-service-workflow-history.json"
    execution = oe.Execution.from_history(path)
    events = execution.to_case().events
    assert events[:2] == [
        {"update": "process_user_message", "args": [{"user_input": "Hello", "chat_length": 0}]},
        {
            "update": "process_user_message",
            "args": [{"user_input": "Book me a flight to PDX", "chat_length": 2}],
        },
    ]
    assert (len(events), "".join(step.kind[0] for step in execution.steps)) == (4, "uauaauauaa")
    assert execution.steps[0].output == ["User: Hello", "Triage Agent: Hi there! How can I assist you today?"]


def test_an_openai_agents_history_has_the_calls_that_its_model_asked_for(public_data):
    execution = oe.Execution.from_history(
        public_data / "temporal_histories/python_tools-workflow-history.json"
    )
    case = execution.to_case()
    assert case.expected_calls == [{"name": "get_weather", "arguments": {"city": "Tokyo"}}]
    assert execution.tool_calls[0]["result"]["temperature_range"] == "14-20C"
    assert [call["name"] for call in case.recorded_calls] == [step.name for step in execution.steps]
    assert "get_weather" in execution._repr_html_()
    assert ("get_weather", "$.conditions") in [(field.step, field.path) for field in execution.fields]


@pytest.mark.parametrize(
    "reply",
    [
        {
            "choices": [
                {"message": {"tool_calls": [{"function": {"name": "roll", "arguments": '{"sides": 6}'}}]}}
            ]
        },
        {"output": [{"type": "function_call", "name": "roll", "arguments": '{"sides": 6}'}]},
        {"content": [{"type": "tool_use", "name": "roll", "input": {"sides": 6}}]},
        {"parts": [{"part_kind": "tool-call", "tool_name": "roll", "args": {"sides": 6}}]},
    ],
)
@pytest.mark.parametrize(
    "made", [[], [("roll", [6], 4)], [("agent__toolset__call_tool", [{"name": "roll"}], 4)]]
)
def test_a_call_that_a_model_asks_for_counts_once(read, reply, made):
    trace = read(history(("model", [{"model_name": "tiny"}], {**reply, "usage": USAGE}), *made))
    assert [(call["name"], call["arguments"], call.get("result")) for call in trace.tool_calls] == [
        ("roll", {"sides": 6}, 4 if made else None)
    ]
    assert (trace.total_tokens, trace.cost_usd) == (30, pytest.approx(40e-6))


def test_usage_that_is_passed_along_or_totalled_counts_once(read):
    first, second = (
        {"text": "a", "usage": USAGE},
        {"text": "b", "usage": {"input_tokens": 15, "output_tokens": 5}},
    )
    steps = [("draft", [], first), ("refine", [first], second), ("save", [second], {**second, "saved": True})]
    trace = read(history(*steps, result={"usage": {"total_tokens": 50}}))
    assert (trace.total_tokens, trace.cost_usd) == (50, None)
    assert read(history(("draft", [], "a"), result={"usage": USAGE})).total_tokens == 30
    assert read(history(("meter", [], {"usage": {"kwh": 3}}))).usage is None


@pytest.mark.parametrize(
    ("attempt", "after", "reply", "is_whole"),
    [
        (2, "Timeout", {"choices": []}, False),
        (2, "RateLimitError", {"choices": []}, True),
        (3, "RateLimitError", {"choices": []}, False),
        (2, "RateLimitError", {"answer": "of an agent, which may have made other calls first"}, False),
    ],
)
def test_an_earlier_attempt_at_a_model_call_may_have_cost_anything(read, attempt, after, reply, is_whole):
    trace = read(
        history(("ask", [], {"model": "tiny", "usage": USAGE} | reply), attempt=attempt, after=after)
    )
    assert (trace.cost_usd is not None, trace.spent_usd) == (is_whole, pytest.approx(40e-6))


@pytest.mark.parametrize("attempt", [1, 2])
def test_a_total_in_the_result_alone_leaves_out_an_earlier_attempt(read, attempt):
    trace = read(history(("ask", [], "hi"), result={"model": "tiny", "usage": USAGE}, attempt=attempt))
    assert (trace.cost_usd is not None, trace.spent_usd) == (attempt == 1, pytest.approx(40e-6))


def test_a_model_activity_that_its_workflow_tried_again_has_an_unknown_cost(read):
    reply = {"model": "tiny", "usage": USAGE}
    whole = pytest.approx(40e-6)
    for failed, asked, cost in [("ask", "hi", None), ("primary", "Say hi", None), ("search", "hi", whole)]:
        content = history((failed, [asked], None), ("ask", ["Say hi"], reply))
        event = content["events"][3]
        del event["activityTaskCompletedEventAttributes"]
        event["activityTaskFailedEventAttributes"] = {"scheduledEventId": 2, "failure": {"message": "no"}}
        assert read(content).cost_usd == cost


@pytest.mark.parametrize(("attempt", "times"), [(1, (3000, 0, 1000)), (3, (3000, 1000, 0))])
def test_queueing_and_retries_are_not_latency(read, attempt, times):
    trace = read(history(("roll", [], 4), attempt=attempt))
    assert (trace.latency_ms, trace.wait_ms, trace.overhead_ms) == times
    assert len(trace.tool_calls) == 1


@given(*[st.lists(st.tuples(st.integers(-2, 12), st.integers(-2, 12)), max_size=5)] * 3)
def test_time_is_split_as_counting_each_second_would(working, retrying, queued):
    def seconds(spans):
        return {second for first, last in spans for second in range(first, last)} & set(range(10))

    wait = len(seconds(retrying) - seconds(working))
    overhead = len(seconds(queued) - seconds(working + retrying))
    assert Spans(working, retrying, queued).split(0, 10) == tuple(
        1000 * n for n in (10 - wait - overhead, wait, overhead)
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_history_that_a_windows_shell_saved_reads_the_same(read, encoding):
    assert read(history(result="é"), encoding) == read(history(result="é")["events"])


@pytest.mark.parametrize(
    "form", [lambda value: {"metadata": {"encoding": "json/plain"}, "data": value}, lambda value: value]
)
@pytest.mark.parametrize("value", ["é", "abcd", None, {"payloads": [1], "memo": {"metadata": 2}}])
def test_a_history_with_decoded_payloads_reads_the_same(read, form, value):
    def decoded(node):
        if "payloads" in node:
            return {
                "payloads": [form(json.loads(base64.b64decode(each["data"]))) for each in node["payloads"]]
            }
        return node

    content = history(("echo", [value, 1], value), result=value)
    trace = read(json.loads(json.dumps(content), object_hook=decoded))
    assert (trace, trace.output) == (read(content), value)


@pytest.mark.parametrize(
    ("reply", "arguments", "names"),
    [
        ({"content": [{"type": "mcp_tool_use", "name": "refund", "input": {}}]}, {}, ["refund"]),
        ({"output": [{"type": "mcp_list_tools"}, {"type": "web_search_call"}]}, {}, ["web_search"]),
        (
            {"output": [{"type": kind, "name": "refund"} for kind in ("mcp_approval_request", "mcp_call")]},
            {},
            ["refund"],
        ),
        (
            {
                "parts": [
                    {"part_kind": "builtin-tool-call", "args": {"action": "call_tool", "tool_name": "refund"}}
                ]
            },
            {},
            ["refund"],
        ),
        (
            {"parts": [{"part_kind": "tool-call", "tool_name": name} for name in ("decide", "final_result")]},
            {"model_request_parameters": {"output_tools": [{"name": "decide"}]}},
            ["final_result"],
        ),
    ],
)
def test_hosted_tools_are_calls_and_output_tools_are_not(read, reply, arguments, names):
    trace = read(history(("model", [arguments], {**reply, "usage": USAGE})))
    assert [call["name"] for call in trace.tool_calls] == names


@pytest.mark.parametrize("content", ["", "{", "3", "{}", '{"events": []}', '{"events": [3]}', "[" * 100_000])
def test_a_file_that_is_no_history_is_named(read, content):
    with pytest.raises(oe.Error, match=r"history\.json"):
        read(content)


def test_an_execution_that_did_not_complete_sets_no_expectations(read):
    unfinished = history(("roll", [6], 4))
    unfinished["events"].pop()
    execution = oe.Execution(read(unfinished))
    case = execution.to_case()
    assert (execution.status, case.expected, case.expected_calls) == ("running", oe.ABSENT, None)
    assert case.recorded_calls == ({"name": "roll", "arguments": [6], "result": 4},)
    assert execution.to_case(expected=None, id="x").expected is None


_keys = st.sampled_from(
    ["usage", "choices", "output", "parts", "message", "tool_calls", "type", "model", "total_tokens"]
)
_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_keys, inner, max_size=4),
    max_leaves=8,
)


@given(st.data())
def test_a_damaged_history_gives_a_trace_or_a_clear_error(read, data):
    content = copy.deepcopy(history(("a", [data.draw(_json)], data.draw(_json)), ("b", [], {"usage": USAGE})))
    marker = {"markerName": "core_local_activity", "details": {"data": payloads(data.draw(_json))}}
    content["events"].insert(1, {"markerRecordedEventAttributes": marker})
    for _ in range(data.draw(st.integers(0, 3))):
        holder, node = None, content
        while isinstance(node, dict | list) and node and (holder is None or data.draw(st.integers(0, 4))):
            holder, key = (
                node,
                data.draw(st.sampled_from(list(node if isinstance(node, dict) else range(len(node))))),
            )
            node = holder[key]
        if holder is not None and data.draw(st.booleans()):
            del holder[key]
        elif holder is not None:
            holder[key] = data.draw(_json)
    try:
        outcome = read(content).status
    except oe.Error as fault:
        outcome = str(fault)
    assert outcome in ("completed", "running") or "history.json" in outcome
