"""Workers in a process of their own, whose workflow calls a model in each way that one can."""

import asyncio
import functools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

with workflow.unsafe.imports_passed_through():
    import httpx

REQUEST = {"model": "mock", "messages": [], "max_tokens": 1000}
ONCE = {"start_to_close_timeout": timedelta(minutes=2), "retry_policy": RetryPolicy(maximum_attempts=1)}
ACTIVITIES = ["awaits", "in_a_thread", "blocks", "twice", "together", "silent", "raises", "flaky", "brief"]
HTTP = {"verify": False, "timeout": 120}  # Loading certificates would take most of a call's time.


@activity.defn
async def awaits(url: str) -> dict:
    async with httpx.AsyncClient(**HTTP) as client:
        return (await client.post(url, json=REQUEST)).json()


@activity.defn
def in_a_thread(url: str) -> dict:
    return httpx.post(url, json=REQUEST, **HTTP).json()


@activity.defn
async def blocks(url: str) -> dict:
    return in_a_thread(url)


@activity.defn
def twice(url: str) -> list:
    return [in_a_thread(url), in_a_thread(url)]


@activity.defn
async def together(url: str) -> list:
    return await asyncio.gather(awaits(url), awaits(url))


@activity.defn
async def silent(url: str) -> None:
    await awaits(url)


@activity.defn
async def raises(url: str) -> None:
    raise ValueError((await awaits(url))["id"])


@activity.defn
async def flaky(url: str) -> dict:
    return await (raises if activity.info().attempt == 1 else awaits)(url)


@activity.defn
async def brief(url: str) -> dict:
    reply = await awaits(url)
    del reply["usage"]["prompt_tokens_details"]
    return reply


@activity.defn
async def unlisted(url: str) -> dict:
    return await awaits(url) | {"model": "unlisted"}


@functools.cache
def pool():
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))


@activity.defn
def forks(url: str) -> dict:
    return pool().submit(in_a_thread, url).result()


@workflow.defn
class Spend:
    @workflow.run
    async def run(self, url: str, how: str) -> str:
        if how == "fails":
            await workflow.execute_activity(raises, url, **ONCE)
        try:
            match how:
                case "local":
                    reply = await workflow.execute_local_activity(awaits, url, **ONCE)
                case "child":
                    return await workflow.execute_child_workflow(Spend.run, args=[url, "awaits"])
                case "continued":
                    workflow.continue_as_new(args=[url, "awaits"])
                case "plain" | "activities":
                    queue = f"{workflow.info().task_queue}-{how}"
                    reply = await workflow.execute_activity(awaits, url, task_queue=queue, **ONCE)
                case "mixed":
                    await workflow.execute_activity(silent, url, **ONCE)
                    return await self.run(url, "plain")
                case "unlisted":
                    await workflow.execute_activity(awaits, url, **ONCE)
                    queue = f"{workflow.info().task_queue}-plain"
                    reply = await workflow.execute_activity(unlisted, url, task_queue=queue, **ONCE)
                case "flaky":
                    again = {"retry_policy": RetryPolicy(timedelta(milliseconds=1))}
                    reply = await workflow.execute_activity(flaky, url, **ONCE | again)
                case _ if how.startswith("here and on "):
                    await workflow.execute_activity(awaits, url, **ONCE)
                    there = {"retry_policy": RetryPolicy(timedelta(milliseconds=1)), "task_queue": how[12:]}
                    reply = await workflow.execute_activity(flaky, url, **ONCE | there)
                case "hurried":
                    limit = {"start_to_close_timeout": timedelta(seconds=2)}
                    reply = await workflow.execute_activity(together, url, **ONCE | limit)
                case _:
                    reply = await workflow.execute_activity(how, url, **ONCE)
        except ActivityError:
            return "fallback"
        return "yes" if "error" not in str(reply) else "fallback"


async def serve(address, queue):
    from temporalio.client import Client
    from temporalio.worker import UnsandboxedWorkflowRunner, Worker

    import orceval_nb as oe

    client = await Client.connect(address)
    shared = {
        "activities": [*(globals()[name] for name in ACTIVITIES), forks, unlisted],
        "activity_executor": ThreadPoolExecutor(100),
        "build_id": "1",
    }
    light = {"workflows": [Spend], "workflow_runner": UnsandboxedWorkflowRunner()}
    workers = [
        Worker(client, task_queue=queue, plugins=[oe.Plugin()], **light, **shared),
        Worker(client, task_queue=f"{queue}-sandboxed", plugins=[oe.Plugin()], workflows=[Spend], **shared),
        Worker(client, task_queue=f"{queue}-activities", plugins=[oe.Plugin()], **shared),
        Worker(client, task_queue=f"{queue}-plain", **light, **shared),
    ]
    running = asyncio.gather(*(worker.run() for worker in workers))
    print("ready", flush=True)
    await running


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
