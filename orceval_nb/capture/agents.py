"""Agents that run in another service, known by their protocols. Their models and tools are out of sight."""

import re
import sys
import traceback

from orceval_nb.capture import missed

_PATH = re.compile(
    # OpenAI's Assistants, Azure's Foundry and LangGraph's server. A bare /runs is LangSmith's tracing too.
    r"(/threads/([^/]+/)?runs(/[^/]+/submit_tool_outputs)?|/runs/(stream|wait)|/threads/[^/]+/commands"
    # The agents that OpenAI and Anthropic manage
    r"|/agents/sessions(/[^/]+/events)?|/sessions/sesn_[^/]+/events"
    # Bedrock's agents and flows, and AgentCore
    r"|/agentAliases/[^/]+/sessions/[^/]+/text|/flows/[^/]+/aliases/[^/]+(/executions)?"
    r"|/runtimes/.+/invocations|/harnesses/invoke"
    # Vertex AI's Agent Engine, Google's ADK, and A2A
    r"|/reasoningEngines/[^/]+:(streamQ|q)uery|/run_sse|/message:(send|stream))/?$"
)
METHOD = re.compile(rb"A2AService/Send|ReasoningEngineExecutionService/")
"""The same over gRPC."""
BODY = re.compile(rb'"method"\s*:\s*"(message/(send|stream)|Send(Streaming)?Message)"')
"""A2A over JSON-RPC, which has no path of its own."""

_REMOTE_AGENT = missed.Unread(
    "It is an agent's, in another service. Evaluate the agent's own code, or return its tool calls in the "
    "output, and give Calls their path.",
    "it calls an agent in another service, whose tools a dry run cannot hold back. Use "
    "oe.App(fn, readonly=['remote agent']) if that changes nothing, or run with live=True.",
    "remote agent",
)


def before_post(path: str) -> None:
    """Note a POST if it sets an agent to work."""
    if _PATH.search(path):
        before_call()


def before_call() -> None:
    """Note that an agent is about to be set to work."""
    # AgentCore hosts MCP servers at its agents' path, and a model's requests for their tools are seen.
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    if not any(module.startswith("mcp.client.") for module in modules):
        missed.note(_REMOTE_AGENT, may_offer_tools=True)
