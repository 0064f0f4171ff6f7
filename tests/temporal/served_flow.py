"""A flow that workers in other processes can import."""

import os
import time
from pathlib import Path

from orceval_nb.flows import Call, Code, Flow, tool


def work(input):
    Path(input["folder"], f"began-{os.getpid()}").touch()
    while not Path(input["folder"], "go").exists() and input["n"] >= 10:
        time.sleep(0.02)
    return os.getpid()


@tool
def book(folder: str, n: int) -> int:
    with Path(folder, "booked").open("a") as ledger:
        ledger.write(f"{n}\n")
    return n


flow = Flow("served", [Code("work", work), Call("book", book, arguments="{{input}}")])
