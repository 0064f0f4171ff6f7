"""A flow that workers in other processes can import."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import httpx

from orceval_nb.core.attachments import File
from orceval_nb.targets import Call, Code, Flow, tool


def pause(folder, where):
    Path(folder, f"{where}-{os.getpid()}").touch()
    while not Path(folder, "go").exists():
        time.sleep(0.02)


def work(input):
    if input["pause_in"] == "code":
        pause(input["folder"], "code")
    return os.getpid()


@tool
def book(folder: str, n: int, pause_in: str) -> int:
    with Path(folder, "booked").open("a") as ledger:
        ledger.write(f"{n} {os.getpid()}\n")
    if pause_in == "tool":
        pause(folder, "tool")
    return n


def pays(input):
    httpx.post(input["url"], json={"model": "m", "messages": []}, timeout=60).raise_for_status()
    if input["pause_in"]:
        pause(input["folder"], "paid")
    return "paid"


def asks(url):
    request = {"model": "mock", "messages": [], "max_tokens": 1000}
    return httpx.post(url, json=request, timeout=60).json().get("choices", [{}])[0]["message"]["content"]


def forks(url):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(asks, url).result()


paying = Flow("paying", Code("pays", pays))
flow = Flow("served", [Code("work", work), Call("book", book, arguments="{{input}}")])


def reverses(scan: bytes):
    return {"made": File(scan[::-1], "reversed.bin"), "by": os.getpid()}
