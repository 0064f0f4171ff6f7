import pytest

import orceval_nb as oe
from orceval_nb.core.trace import StepTrace, Trace
from orceval_nb.targets.changes import changes
from orceval_nb.views import rows
from orceval_nb.views.blocks import Rate
from orceval_nb.views.flows import diagram_html, flow_changes
from orceval_nb.views.pages.run import origin_of
from orceval_nb.views.rows import row_detail
from orceval_nb.views.traces import timeline, trace_detail
from tests.views.pages import HOSTILE, parsed, rows_of, text_of


@oe.tool(sample="ok")
def refund(order: int):
    return "done"


def tidy(input):
    return input


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def test_a_row_shows_where_its_json_differs(recorder):
    run = recorder.record(
        "invoice", [oe.Case("scan", {"total": 5, "vat": None}, id="a")], {"a": {"total": "5"}}
    )
    text = text_of(row_detail(run.stored, "a"))
    assert '≠ changed $.total 5 "5"' in text
    assert "✕ missing $.vat null –" in text


def test_a_repeat_that_does_not_exist_is_named(triage):
    with pytest.raises(oe.Error, match="no repeat 4"):
        row_detail(triage[0].stored, "c1", 4)


@pytest.mark.parametrize(
    ("match", "missing", "extra"),
    [
        ("exact", "✕ missing", "+ extra"),
        ("includes", "✕ missing", "○ extra, allowed"),
        ("only", "○ not made, allowed", "+ extra"),
    ],
)
def test_tool_calls_are_paired_as_the_check_pairs_them(recorder, match, missing, extra):
    case = oe.Case("x", id="a", expected_calls=[call("find", id=1), call("refund", id=1)])
    outputs = [{"case_id": "a", "output": "", "tool_calls": [call("find", id=1), call("refund", id=2)]}]
    run = recorder.record("calls", [case], outputs, [oe.Calls(match=match)]).stored
    assert [row[:3] for row in rows_of(rows.call_mismatches(run, run.rows_of("a")[0], case))] == [
        [missing, 'refund({"id":1})', "–"],
        [extra, "–", 'refund({"id":2})'],
        ["✓ matched", 'find({"id":1})', 'find({"id":1})'],
    ]


def test_the_timeline_places_and_nests_steps():
    steps = (
        StepTrace("a", "a", "loop", started_ms=10, duration_ms=100),
        StepTrace("b", "b", "llm", parent="a", started_ms=60, duration_ms=25),
        StepTrace("c", "c", "code", status="disabled"),
    )
    page = parsed(timeline(Trace(steps=steps)))
    assert [bar["style"] for bar in page.select(".oe-track i")] == [
        "left:0.0%;width:100.0%",
        "left:50.0%;width:25.0%",
    ]
    assert [line["style"].split(":")[-1] for line in page.select(".oe-line")] == ["0px", "14px", "0px"]


def test_a_long_timeline_is_cut_but_keeps_the_step_that_failed():
    steps = [StepTrace("a", "fine", "code")] * 999 + [StepTrace("b", "last", "code", "failed", error="boom")]
    text = text_of(timeline(Trace(steps=tuple(steps))))
    assert "60 of 1,000 shown" in text
    assert "boom" in text


@pytest.mark.parametrize(
    ("url", "links"),
    [
        ("http://localhost:8233/a?b=1&c", 1),
        ("HTTPS://temporal.example/x", 1),
        ("javascript:alert(1)", 0),
        ("data:text/html,x", 0),
        (None, 0),
    ],
)
def test_only_a_web_address_is_a_link(url, links):
    page = parsed(trace_detail(Trace(url=url, error=HOSTILE[-1], status="failed")))
    assert [link["href"] for link in page.select("a")] == [url] * links


def test_a_flow_draws_its_branches_tools_and_disabled_steps():
    flow = oe.Flow(
        "support",
        [
            oe.LLM("classify", model="openai/mock", prompt=HOSTILE[0]),
            oe.Switch("route", "{{steps.classify.text}}", {"refund": [oe.Call("pay", refund, {"order": 1})]}),
            oe.Code("tidy", tidy, enabled=False),
        ],
    )
    page = parsed(diagram_html(flow))
    assert (
        text_of(page.select_one(".oe-holder"))
        == "switch route on {{steps.classify.text}} refund call pay refund() · writes"
    )
    assert text_of(page.select_one(".oe-off")) == "code · disabled tidy tidy()"
    assert HOSTILE[0] in text_of(page)


def test_a_workflows_change_is_in_words():
    before, after = (oe.Workflow("W", task_queue="q", readonly=names) for names in (["a"], ["a", "b"]))
    assert flow_changes(changes(before, after)).table.rows[0][2:] == ("readonly: a", "readonly: a, b")


def test_an_existing_workflow_draws_its_queue():
    assert "task queue orders" in text_of(diagram_html(oe.Workflow("Order", task_queue="orders")))


def test_a_changed_prompt_is_marked_word_by_word():
    before, after = (oe.Flow("f", [oe.LLM("a", "openai/mock", f"Be {tone}.")]) for tone in ("brief", "kind"))
    assert [mark.text for mark in parsed(flow_changes(changes(before, after)).html()).select("mark")] == [
        "brief",
        "kind",
    ]


def test_an_executed_run_shows_its_stand_ins_steps_and_changes(ws, tmp_path):
    flow = oe.Flow("shop", [oe.Call("pay", refund, {"order": 1}), oe.Code("tidy", tidy)])
    first = ws.evaluate("shop", flow, [oe.Case("ok", "ok", id="a"), oe.Case("no", "ok", id="b")])
    second = first.again(target=flow.changed(steps=flow.steps[:1]))
    assert "dry run: only declared tools held back 2 recorded or sample answers" in text_of(
        first._repr_html_()
    )
    detail = parsed(row_detail(first.stored, "b"))
    assert [name.text for name in detail.select(".oe-fold b")] == ["pay", "tidy"]
    assert 'refund {"order":1} ok its sample' in text_of(detail)
    report = second.compare(first).report(tmp_path / "diff.html").read_text("utf-8").split("<script")[0]
    assert "What changed in the flow − removed tidy" in text_of(report)
    assert "First difference" in text_of(report)
    assert "Dry: no tool that writes was run." in text_of(report)
    assert "No model call of its code was seen" in origin_of(first.stored, first.summary)


def test_what_is_unknown_has_no_bar_where_zero_has_an_empty_one():
    assert [Rate(pct).html().count("oe-bar") for pct in (None, 0)] == [0, 1]
    step = {"id": "s", "name": "s", "kind": "code", "status": "completed", "started_ms": 0}
    traces = [Trace(steps=(StepTrace(**step, duration_ms=ms),)) for ms in (None, 0)]
    assert [timeline(trace).count('<i style="left') for trace in traces] == [0, 1]
