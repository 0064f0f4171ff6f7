import asyncio
import sys
import time

import pytest
from mcp import Client, StdioServerParameters, stdio_client

import orceval_nb as oe
from orceval_nb.assistant.mcp_server import server_for
from orceval_nb.assistant.tools.registry import READING

READERS = [tool.name for tool in READING]
SERVE = """
import sys, orceval_nb as oe
from orceval_nb.assistant.mcp_server import serve
def noisy(input, steps):
    print("noise", end="")
    return input
with oe.Workspace(sys.argv[1], temporal=sys.argv[2]) as ws:
    ws.flows.publish(oe.Flow("echo", [oe.Code("noisy", noisy)]))
    serve(ws, allow_dry=True, allow_live=False)
"""


def session(server, *calls):
    """The server's tools, and (is_error, text) for each call."""

    async def talk():
        async with Client(server) as client:
            tools = (await client.list_tools()).tools
            results = [await client.call_tool(*call) for call in calls]
        return tools, [(result.is_error, result.content[0].text) for result in results]

    return asyncio.run(talk())


def test_by_default_it_only_reads(ws, paid):
    refused = [(name, {"dataset": "orders"}) for name in ("start_dry_run", "start_live_run", "propose_run")]
    tools, (summary, missing, *others) = session(
        server_for(ws), ("summarize_run", {}), ("explain_case", {"case_id": "zz"}), *refused
    )
    assert [(tool.name, tool.annotations.read_only_hint) for tool in tools] == [
        (name, True) for name in READERS
    ]
    assert summary == (False, ws.ask("Summarise this run").text)
    assert (missing[0], "has no case 'zz'" in missing[1]) == (True, True)
    assert ([failed for failed, _ in others], ws.run("refunds").version) == ([True] * 3, 1)


@pytest.mark.parametrize(
    ("allow_live", "starters", "payments"),
    [(False, ["start_dry_run"], 0), (True, ["start_dry_run", "start_live_run"], 2)],
)
def test_a_live_run_needs_its_own_flag(ws, paid, allow_live, starters, payments):
    tools, (smuggled, live) = session(
        server_for(ws, allow_dry=not allow_live, allow_live=allow_live),
        ("start_dry_run", {"dataset": "orders", "live": True}),
        ("start_live_run", {"dataset": "orders"}),
    )
    assert [tool.name for tool in tools] == READERS + starters
    assert (smuggled[0], live[0], len(paid)) == (True, not allow_live, payments)
    assert ("[refunds v2] against [refunds v1]" in live[1]) == allow_live


def test_a_long_run_is_left_going(ws, paid, monkeypatch):
    monkeypatch.setattr("orceval_nb.assistant.mcp_server.WAIT_SECONDS", 0)
    ws.flows.publish(oe.Flow("refund", [oe.Code("wait", lambda input, steps: time.sleep(60))]))
    _, [(failed, text)] = session(server_for(ws, allow_dry=True), ("start_dry_run", {"dataset": "orders"}))
    assert (failed, ws.run("refunds").status) == (False, "running")
    assert "call summarize_run later" in text


def test_over_stdio_a_step_that_prints_does_not_reach_the_wire(ws, temporal_address, caplog):
    ws.datasets.add("words", [oe.Case("é", "é")], flow="echo")
    server = StdioServerParameters(command=sys.executable, args=["-c", SERVE, str(ws.path), temporal_address])
    _, [(failed, text)] = session(stdio_client(server), ("start_dry_run", {"dataset": "words"}))
    assert (failed, "[words v1] (dry, done): 1 of 1 row passed" in text) == (False, True)
    assert [record.message for record in caplog.records if record.name.startswith("mcp")] == []
