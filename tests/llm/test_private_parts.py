"""The undocumented parts of litellm and aiohttp that llm/ relies on. A failure here means that one moved."""

import asyncio

import aiohttp
import pytest

from orceval_nb import llm
from orceval_nb.core.background import wait
from orceval_nb.llm import prices, timing
from orceval_nb.llm.faults import Fault
from orceval_nb.llm.loading import load


def send(server):
    request = {"model": "openai/mock", "messages": [{"role": "user", "content": "hello"}]}
    return load().send("acompletion", request | {"api_base": server.url, "api_key": "none"})


def test_litellms_log_still_has_every_method_that_the_gateway_blanks():
    gateway = load()
    blanked = [name for name in vars(gateway._NoLog) if not name.startswith("_")]
    assert len(blanked) == 9
    assert [name for name in blanked if not hasattr(gateway.Logging, name)] == []


def test_litellm_still_uses_the_log_given_as_litellm_logging_obj(model_server, monkeypatch):
    used = []
    monkeypatch.setattr(load()._NoLog, "pre_call", lambda log, *_, **__: used.append(log.model))
    wait(send(model_server))
    assert used, "litellm made a log of its own, so other code's callbacks would receive cases"


def test_litellm_still_sends_through_the_shared_session_with_its_keepalive_constant(
    model_server, monkeypatch
):
    events = []
    for name in ("start", "stop"):
        monkeypatch.setattr(timing.WireTimer, name, lambda _, name=name: events.append(name))
    wait(send(model_server))
    assert list(dict.fromkeys(events)) == ["start", "stop"], "latency would include litellm's own work"


def test_litellms_errors_still_carry_litellm_response_headers(model_server):
    model_server.reply = {"status": 429, "headers": {"Retry-After": "7"}}
    with pytest.raises(load().litellm.RateLimitError) as refusal:
        wait(send(model_server))
    assert Fault(refusal.value).retry_after == 7


def test_litellms_errors_still_carry_litellm_provider_origin_status(model_server):
    model_server.reply = {"status": 529}
    request = {"model": "anthropic/m", "api_base": model_server.url, "api_key": "none"}
    with pytest.raises(Exception, match="refused") as refusal:
        wait(load().send("acompletion", request | {"messages": [{"role": "user", "content": "hi"}]}))
    assert Fault(refusal.value).status == 529


def test_litellms_custom_llm_setup_still_registers_the_demo_provider():
    assert load().provider("stand-in/large", None, None) == "stand-in"


def test_litellms_price_file_is_still_beside_its_package_and_is_the_list_that_it_uses():
    listed = load().litellm.model_cost["gpt-4o"]["input_cost_per_token"]
    assert prices._price_list()["gpt-4o"]["input_cost_per_token"] == listed
    assert llm.price_of("openai/gpt-4o", {}).input == pytest.approx(listed * 1e6)


def test_aiohttps_stream_still_calls_on_eof_when_the_body_has_arrived(model_server):
    async def ends():
        seen = []
        async with (
            aiohttp.ClientSession() as session,
            session.post(
                f"{model_server.url}/chat/completions", json={"model": "m", "messages": []}
            ) as reply,
        ):
            reply.content.on_eof(lambda: seen.append("end"))
            await reply.read()
        return seen

    assert asyncio.run(ends()) == ["end"]


@pytest.mark.parametrize("reason", ["stop", "length"])
def test_a_reply_under_ollama_keeps_its_done_reason(model_server, reason):
    model_server.reply = {"body": {"response": "Lis", "done": True, "done_reason": reason, "eval_count": 1}}
    chat = [{"role": "user", "content": "hello"}]
    reply = wait(llm.complete("ollama/mock", chat, prices={}, api_base=model_server.url))
    assert (reply.text, reply.finish_reason) == ("Lis", reason)
