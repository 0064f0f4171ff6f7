"""Agents that run in another service, known by their protocols. Their models and tools are out of sight."""

import re
import sys
import traceback

from orceval_nb.capture import missed

_PATH = re.compile(
    # OpenAI's Assistants, Azure's Foundry and LangGraph's server
    r"(/threads/([^/]+/)?runs(/[^/]+/submit_tool_outputs)?|/runs/(stream|wait)|/threads/[^/]+/commands"
    # The agents that OpenAI and Anthropic manage
    r"|/agents/sessions(/[^/]+/events)?|/sessions/sesn_[^/]+/events"
    # Bedrock's agents and flows, and AgentCore
    r"|/agentAliases/[^/]+/sessions/[^/]+/text|/flows/[^/]+/aliases/[^/]+(/executions)?"
    r"|/runtimes/.+/invocations|/harnesses/invoke"
    # Vertex AI's Agent Engine, Google's ADK, and A2A
    r"|/reasoningEngines/[^/]+:(streamQ|q)uery|/run_sse|/message:(send|stream))/?$"
)
# Other services have these paths too, such as LangSmith's tracing. The second is Bedrock's inline agents'.
_PATHS_BY_CLIENT = {
    ("langgraph_sdk.",): re.compile(r"/runs(/batch)?$"),
    ("botocore.", "aiobotocore."): re.compile(r"/agents/[^/]+$"),
}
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
_KNOWLEDGE_BASE = missed.Unread(
    "It is a Bedrock knowledge base's. Call its Retrieve API, and then the model."
)


def before_post(path: str) -> None:
    """Note a POST if it sets an agent, or another service's model, to work."""
    clients = (client for client, paths in _PATHS_BY_CLIENT.items() if paths.search(path))
    if _PATH.search(path) or any(_is_within(*client) for client in clients):
        before_call()
    elif "/retrieveAndGenerate" in path or "/agenticRetrieve" in path:
        missed.note(_KNOWLEDGE_BASE)


def before_call() -> None:
    """Note that an agent is about to be set to work."""
    # AgentCore hosts MCP servers at its agents' path, and a model's requests for their tools are seen.
    if not _is_within("mcp.client."):
        missed.note(_REMOTE_AGENT, may_offer_tools=True)


def _is_within(*packages: str) -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__", "").startswith(packages) for frame, _ in frames)
