"""Somebody's Temporal workflows. Run as a script, it is their worker process."""

import asyncio
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RetryPolicy, VersioningBehavior, WorkerDeploymentVersion
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.exceptions import ActivityError, ApplicationError

SOON = {"start_to_close_timeout": timedelta(minutes=2)}
QUICKLY = RetryPolicy(initial_interval=timedelta(milliseconds=10), backoff_coefficient=1)


@dataclass
class Order:
    id: str
    amount: int


def act(what):
    with Path(os.environ["SHOP_EFFECTS"]).open("a") as effects:
        effects.write(f"{what}\n")


@activity.defn
async def look_up(order_id: str) -> Order:
    if activity.info().attempt == 1 and order_id == "flaky":
        raise ConnectionError("try again")
    return Order(order_id, 30)


@activity.defn
def pay(order: Order) -> Order:
    activity.heartbeat()
    if order.id == "blocked":
        raise ApplicationError("the card is blocked", type="Declined", non_retryable=True)
    act(f"pay {order.id}")
    return Order(f"receipt-{order.id}", order.amount)


@activity.defn
async def audit(order_id: str, amount: int) -> bool:
    act(f"audit {order_id}")
    return True


@activity.defn
async def mail(to: str) -> str:
    act(f"mail {to}")
    return "sent"


@activity.defn
async def ask(question: str, model: str = "big") -> dict:
    answered = "big" if question == "stubborn" else model
    return {"text": answered, "model": answered, "usage": {"prompt_tokens": 20, "completion_tokens": 10}}


@activity.defn
async def order_car(car: dict) -> str:
    act(f"order {car['model']}")
    return "ordered"


@activity.defn
def misbehave(how: str) -> None:
    if how == "leak":
        raise ApplicationError(f"bad key {os.environ['SHOP_API_KEY']}", non_retryable=True)
    if how == "hang":
        time.sleep(3600)
    raise KeyError("no such sku")


@workflow.defn
class Notify:
    @workflow.run
    async def run(self, to: str) -> str:
        return await workflow.execute_activity(mail, to, **SOON)


@workflow.defn
class Refund:
    @workflow.run
    async def run(self, order_id: str) -> dict:
        order = await workflow.execute_activity(look_up, order_id, retry_policy=QUICKLY, **SOON)
        try:
            receipt = await workflow.execute_activity(pay, order, **SOON)
        except ActivityError as fault:
            return {"refused": fault.cause.type}
        except ApplicationError:
            return {"refused": "quietly"}
        await workflow.execute_local_activity(audit, args=[order_id, order.amount], **SOON)
        sent = await workflow.execute_child_workflow(Notify.run, order_id)
        return {"receipt": receipt.id, "mail": sent, "type": workflow.info().workflow_type}


@workflow.defn
class Countdown:
    @workflow.run
    async def run(self, left: int, sent: list[str]) -> list[str]:
        if left:
            sent.append(await workflow.execute_activity(mail, "all", **SOON))
            workflow.continue_as_new(args=[left - 1, sent])
        return sent


@workflow.defn
class Answer:
    @workflow.run
    async def run(self, question: str) -> dict:
        return await workflow.execute_activity(ask, question, **SOON)


@workflow.defn
class Errand:
    @workflow.run
    async def run(self, what: str) -> object:
        match what:
            case "bug":
                return {}["total"]
            case "car":
                return await workflow.execute_activity(order_car, {"model": "T"}, **SOON)
            case "fail" | "hang" | "leak":
                return await workflow.execute_activity(misbehave, what, retry_policy=QUICKLY, **SOON)
            case "fail locally":
                return await workflow.execute_local_activity(misbehave, what, **SOON)
            case "child's bug":
                return await workflow.execute_child_workflow(Errand.run, "bug")
            case "abandon":
                policy = workflow.ParentClosePolicy.ABANDON
                return await workflow.execute_child_workflow(Errand.run, "wait", parent_close_policy=policy)
            case "wait":
                await workflow.wait_condition(lambda: False)
            case "mail and wait":
                await workflow.execute_activity(mail, "waiting", **SOON)
                await workflow.wait_condition(lambda: False)
            case "far activity":
                return await workflow.execute_activity(mail, "far", task_queue="shop-plain", **SOON)
            case "lost activity":
                return await workflow.execute_activity("fax", "far", task_queue="shop-nowhere", **SOON)
            case "far child":
                return await workflow.execute_child_workflow(Notify.run, "far", task_queue="shop-plain")
            case "signal":
                return await workflow.get_external_workflow_handle("production").signal("ship")
            case "cancel":
                return await workflow.get_external_workflow_handle("production").cancel()
            case "together":
                sent = workflow.start_activity(mail, "first", **SOON)
                return await asyncio.gather(sent, workflow.start_activity(look_up, "second", **SOON))
        return len(what)


@workflow.defn(name="Build")
class OldBuild:
    @workflow.run
    async def run(self) -> str:
        return "old"


@workflow.defn(name="Build")
class NewBuild:
    @workflow.run
    async def run(self) -> str:
        return "new"


class Reversed(PayloadCodec):
    async def encode(self, payloads):
        return [
            Payload(metadata={"encoding": b"reversed"}, data=p.SerializeToString()[::-1]) for p in payloads
        ]

    async def decode(self, payloads):
        return [
            Payload.FromString(p.data[::-1]) if p.metadata["encoding"] == b"reversed" else p for p in payloads
        ]


ACTIVITIES = [look_up, pay, audit, mail, ask, order_car, misbehave]
WORKFLOWS = [Refund, Notify, Countdown, Answer, Errand]


async def serve(address):
    from temporalio.client import Client
    from temporalio.worker import UnsandboxedWorkflowRunner, Worker, WorkerDeploymentConfig

    import orceval_nb as oe

    client = await Client.connect(address)
    secret = await Client.connect(address, data_converter=DataConverter(payload_codec=Reversed()))
    shop = {"workflows": WORKFLOWS, "activities": ACTIVITIES, "activity_executor": ThreadPoolExecutor(100)}
    light = {"workflow_runner": UnsandboxedWorkflowRunner()}
    workers = [
        Worker(client, task_queue="shop", plugins=[oe.Plugin()], **shop),
        Worker(client, task_queue="shop-plain", **shop, **light),
        Worker(secret, task_queue="shop-secret", plugins=[oe.Plugin()], **shop, **light),
    ]
    for build_id, build in {"1": OldBuild, "2": NewBuild}.items():
        version = WorkerDeploymentConfig(
            WorkerDeploymentVersion("shop", build_id), True, VersioningBehavior.PINNED
        )
        settings = {"deployment_config": version, "plugins": [oe.Plugin()], **light}
        workers.append(Worker(client, task_queue="shop-builds", workflows=[build, Answer], **settings))
    running = asyncio.gather(*(worker.run() for worker in workers))
    print("ready", flush=True)
    await running


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
