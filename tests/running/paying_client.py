"""A live run for the fault tests: `python paying_client.py FOLDER ROWS [ADDRESS]` starts or resumes it."""

import sys
import time
from pathlib import Path

import orceval_nb as oe


@oe.tool
def pay(order: int) -> int:
    """Pay an order."""
    with (Path(sys.argv[1]) / "ledger").open("a") as ledger:
        ledger.write(f"{order}\n")
    time.sleep(0.02)
    return order * 2


if __name__ == "__main__":
    with oe.Workspace(sys.argv[1], *sys.argv[3:]) as ws:
        if ws.runs_pl.is_empty():
            cases = [oe.Case(n, n * 2, id=str(n)) for n in range(int(sys.argv[2]))]
            flow = oe.Flow("payments", [oe.Call("pay", pay, arguments={"order": "{{input}}"})])
            ws.evaluate("e", flow, cases, live=True, concurrency=8, timeout=20)
        else:
            ws.run("e").resume()
