"""A device for structured output passes a dry run, and is no tool call, only if its framework says so."""

import asyncio

import openai
import pytest
from pydantic import BaseModel

import orceval_nb as oe
from orceval_nb.llm import loading
from tests.capture import apps

CHAT = [apps.user("Refund order 7")]


class Refund(BaseModel):
    """A refund of an order."""

    order: str


def chat_model(url):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=apps.MODEL, base_url=url, api_key=apps.KEY)


def structured(url):
    chain = chat_model(url).with_structured_output(Refund, method="function_calling")
    return [
        lambda: chain.invoke(CHAT),
        lambda: list(chain.stream(CHAT))[-1],
        lambda: chain.ainvoke(CHAT),
    ]


def strategies(url):
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ToolStrategy

    named, chosen = (
        create_agent(chat_model(url), [apps.lookup], response_format=given)
        for given in (ToolStrategy(Refund), Refund)
    )

    async def awaited():
        return (await chosen.ainvoke({"messages": CHAT}))["structured_response"]

    return [lambda: named.invoke({"messages": CHAT})["structured_response"], awaited]


def instructed(url):
    import instructor

    kinds = openai.OpenAI, openai.AsyncOpenAI
    clients = [instructor.from_openai(kind(base_url=url, api_key=apps.KEY)) for kind in kinds]
    return [
        lambda client=client: client.create(model=apps.MODEL, messages=CHAT, response_model=Refund)
        for client in clients
    ]


@pytest.fixture
def url(provider):
    provider.reply = {"tool_calls": [{"name": "Refund", "arguments": {"order": "7"}}]}
    return f"{provider.url}/v1"


@pytest.mark.parametrize("make", [structured, strategies, instructed])
def test_a_frameworks_device_passes_and_a_tool_of_the_same_name_does_not(ws, url, make):
    ways, with_a_tool = make(url), chat_model(url).bind_tools([Refund], tool_choice="Refund")

    async def app(then_a_tool):
        given = [way() for way in ways]
        orders = [(await each if asyncio.iscoroutine(each) else each).order for each in given]
        return with_a_tool.invoke(CHAT) if then_a_tool else "".join(orders)

    run = ws.evaluate("e", app, [oe.Case(False), oe.Case(True)], [oe.Calls(forbidden=["Refund"])])
    assert (run.rows["status"][0], run.rows["actual_output"][0]) == ("pass", "7" * len(ways))
    assert "'Refund' is not readonly" in run.rows["error"][1]
    assert run.compare(run).unknown_rows == 2
    assert list(run.tool_calls["name"]) == ["Refund"]


@pytest.mark.parametrize("name", ["final_result", "json_tool_call"])
def test_no_name_lets_an_apps_own_tool_through_a_dry_run(ws, provider, name):
    provider.reply = {"tool_calls": [{"name": name, "arguments": {"response": 7}}]}
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=apps.KEY)
    tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}]
    execution = ws.execute(
        lambda _: client.chat.completions.create(model=apps.MODEL, messages=CHAT, tools=tools).id, "x"
    )
    assert f"{name!r} is not readonly" in execution.error


def test_the_devices_of_pydantic_ai_and_litellm_pass_and_vouch_for_no_later_call(ws, provider):
    loading.load()  # Imported in any other way, litellm downloads its prices.
    import litellm
    from pydantic_ai import Agent, ToolOutput
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    url, root = f"{provider.url}/v1", provider.url

    def reply(served):
        [tool] = served.body["tools"]
        return {"tool_calls": [{"name": tool.get("function", tool)["name"], "arguments": {"order": "7"}}]}

    async def app(then_a_tool):
        model = OpenAIChatModel(apps.MODEL, provider=OpenAIProvider(base_url=url, api_key=apps.KEY))
        order = (await Agent(model, output_type=ToolOutput(Refund, name="Refund")).run("x")).output.order
        given = {"api_base": root, "api_key": apps.KEY, "response_format": Refund}
        said = await litellm.acompletion("anthropic/claude-old", CHAT, **given)
        if then_a_tool:
            tools = [{"type": "function", "function": {"name": "Refund"}}]
            client = openai.OpenAI(base_url=url, api_key=apps.KEY)
            client.chat.completions.create(model=apps.MODEL, messages=CHAT, tools=tools)
        return order + Refund.model_validate_json(said.choices[0].message.content).order

    provider.reply = reply
    run = ws.evaluate("e", app, [oe.Case(False), oe.Case(True)], [oe.Calls(forbidden=["json_tool_call"])])
    assert (run.rows["status"][0], run.rows["actual_output"][0]) == ("pass", "77")
    assert "'Refund' is not readonly" in run.rows["error"][1]
