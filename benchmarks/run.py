"""Measure orceval-nb beside its peers and bare Temporal, interleaved, and print the medians as ratios.

uv run python benchmarks/run.py [--rounds 3] [--size 1] [--peers FOLDER] [model code ...]
"""

import argparse
import contextlib
import json
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from measure import measure, medians

from orceval_nb.temporal.server.binary import temporal_binary

HERE = Path(__file__).parent
PEERS = ("inspect_ai", "pydantic_evals", "deepeval")


class Benchmarks:
    """Each public method yields lines: the work, our figure, the other figure, their ratio and its target."""

    def __init__(self, peers, rounds, size, scratch):
        self._peers, self._rounds, self._size, self._scratch = peers, rounds, size, scratch
        # The peers' scripts look for the server on PATH.
        path = f"{Path(temporal_binary()).parent}{os.pathsep}{os.environ['PATH']}"
        self._env = os.environ | {"PATH": path, "BENCH_WRITE_CACHE": "0"}

    def _folder(self):
        return tempfile.mkdtemp(dir=self._scratch)

    def _ours(self, work, rows, folder=None, script="work.py"):
        return lambda: measure(
            sys.executable, HERE / script, work, folder or self._folder(), rows, env=self._env
        )

    def _peer(self, peer, work, rows, folder=None, *options):
        script = self._peers / f"bench_{peer}.py"
        options = ["--work", work, "--rows", rows, *options]
        if work == "llm":
            options += ["--base-url", self._env["MODEL_URL"]]
        return lambda: measure(
            "uv", "run", script, *options, "--store", folder or self._folder(), env=self._env
        )

    def _bare(self, rows, steps=1):
        options = ["--setup", "tuned", "--rows", rows, "--steps", steps]
        return lambda: measure(sys.executable, self._peers / "bare_temporal.py", *options, env=self._env)

    def _medians(self, **sides):
        return medians(self._rounds, **sides)

    @contextlib.contextmanager
    def _model_server(self, *options, script=None):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self._env["MODEL_URL"] = f"http://127.0.0.1:{port}/v1"
        command = [sys.executable, script or self._peers / "mock_server.py", "--port", port, *options]
        with subprocess.Popen(list(map(str, command))) as server:
            try:
                while server.poll() is None:
                    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                        break
                    time.sleep(0.1)
                yield f"http://127.0.0.1:{port}"
            finally:
                server.terminate()

    def _sized(self, rows):
        return max(10, round(rows * self._size / 10) * 10)

    def defaults(self):
        rows = self._sized(2000)
        with self._model_server("--delay", 2, "--limit", 256):
            inspect = self._peer("inspect_ai", "llm", rows, None, "--concurrency", 0)
            got = self._medians(ours=self._ours("model_by_default", rows), inspect=inspect)
        yield faster(f"{rows:,} rows of a 2 s model, on defaults, against inspect_ai", *got.values(), 2.5)
        for figure in ("mean", "p95"):
            yield within(f"Their reported latency, {figure} (ms)", got["ours"][f"{figure}_ms"], 2000, 1.15)

    def refusals(self):
        rows = self._sized(200)
        with self._model_server("--delay", 2, "--limit", 8) as address:
            got = self._medians(ours=self._ours("model_by_default", rows))
            with urllib.request.urlopen(f"{address}/stats") as stats:
                refused = json.load(stats)["refused"] / self._rounds
        least = 2 * math.ceil(rows / 8)
        yield within(
            f"{rows} rows, 8 allowed at once, against the limit (s)", got["ours"]["wall_s"], least, 1.3
        )
        yield within("Their refusals, against rows", refused, rows, 1)

    def queue(self):
        rows = self._sized(200)
        with self._model_server("--delay", 0.5, "--slots", 4, script=HERE / "queue_server.py"):
            got = self._medians(
                ours=self._ours("model_by_default", rows), fixed=self._ours("model_at_16", rows)
            )
        title = f"{rows} rows on 4 slots and a queue, against concurrency=16"
        yield within(f"{title}: mean latency (ms)", *both(got, "mean_ms"), 1)
        yield within("Their time (s)", *both(got, "wall_s"), 1.3)

    def model(self):
        rows = self._sized(2000)
        with self._model_server():
            sides = {peer: self._peer(peer, "llm", rows) for peer in PEERS[:2]}
            got = self._medians(ours=self._ours("model", rows), latency=self._ours("latency", 200), **sides)
        for peer, target in zip(PEERS, (2.5, 1), strict=False):
            yield faster(f"{rows:,} model rows, against {peer}", got["ours"], got[peer], target)
        yield within("Their memory with the server, against 1 GB (MB)", got["ours"]["peak_mb"], 1024, 1)
        yield within("Reported latency of a 200 ms call (ms)", got["latency"]["median_ms"], 200, 1.15)

    def code(self):
        for work, steps in (("code", 1), ("code3", 3)):
            got = self._medians(ours=self._ours(work, 2000), bare=self._bare(2000, steps))
            yield faster(
                f"2,000 rows of {steps} code step(s), against bare Temporal", got["ours"], got["bare"], 0.8
            )

    def grading(self):
        # Inspect takes over a minute to grade these, and is last in loading and in bytes too.
        peers = PEERS[1:]
        folders = {name: self._folder() for name in ("ours", *peers)}
        self._ours("record", 10_000, folders["ours"])()
        for peer in peers:
            self._peer(peer, "instant", 10_000, folders[peer])()
        works = (("Grade and store", "record", "instant", 10), ("Regrade", "regrade", "regrade", 10))
        for title, ours, theirs, target in (*works, ("Load", "load", "load", 5)):
            kept = {} if ours == "record" else folders
            sides = {peer: self._peer(peer, theirs, 10_000, kept.get(peer)) for peer in peers}
            got = self._medians(ours=self._ours(ours, 10_000, kept.get("ours")), **sides)
            best = min(peers, key=lambda peer: got[peer]["wall_s"])
            yield faster(f"{title} 10,000 rows, against {best}", got["ours"], got[best], target)
            if ours == "record":
                least = min(got[peer]["disk_bytes"] for peer in peers)
                yield within(
                    "Bytes a row, against the least", got["ours"]["disk_bytes"] / 1e4, least / 1e4, 0.25
                )

    def importing(self):
        got = self._medians(
            large=self._ours("import_cases", 100_000), small=self._ours("import_cases", 10_000)
        )
        yield within("Import 100,000 cases, against 10,000 (s)", *both(got, "wall_s"), 12)

    def million(self):
        folder = self._folder()
        self._ours("make_pair", 1_000_000, folder)()
        got = self._medians(ours=self._ours("diff", 0, folder), hand=self._ours("diff_by_hand", 0, folder))
        assert got["ours"]["regressed"] == got["hand"]["regressed"]
        yield within(
            "Summary and diff of two 1,000,000-row runs, against DuckDB (s)", *both(got, "wall_s"), 3
        )
        yield within("Their memory, against 2 GB (MB)", got["ours"]["peak_mb"], 2048, 1)

    def start(self):
        script = self._peers / "bench_pydantic_evals.py"
        subprocess.run(["uv", "sync", "--quiet", "--compile-bytecode", "--script", script], check=True)
        python = subprocess.check_output(["uv", "python", "find", "--script", script], text=True).strip()
        got = self._medians(
            ours=lambda: measure(sys.executable, "-c", "import orceval_nb"),
            help=lambda: measure(Path(sys.executable).with_name("orceval"), "--help"),
            peer=lambda: measure(python, "-c", "import pydantic_evals"),
        )
        for name, title in (("ours", "import orceval_nb"), ("help", "orceval --help")):
            seconds = got[name]["process_s"], got["peer"]["process_s"]
            yield within(f"`{title}`, against importing pydantic_evals (s)", *seconds, 0.5)
        got = self._medians(ours=self._ours("code", 10), bare=self._bare(10))
        seconds = (10 / rate for rate in both(got, "rows_per_s"))
        yield within("Ten rows when warm, against bare Temporal (s)", *seconds, 2)
        got = self._medians(ours=self._ours("first", 1), bare=self._bare(1))
        yield within("First result of a new process, against bare Temporal (s)", *both(got, "process_s"), 2)

    def scale(self):
        got = self._medians(large=self._ours("code", 20_000), small=self._ours("code", 2000))
        large, small = both(got, "rows_per_s")
        yield "20,000 rows, against 2,000 (rows/s)", large, small, large / small, "≥", 0.9
        yield within("Their memory with the server (MB)", *both(got, "peak_mb"), 1.3)

    def workspace(self):
        folders = {runs: self._folder() for runs in (1000, 10)}
        for runs, folder in folders.items():
            self._ours("make_runs", runs, folder)()
        for work, figure, when in (
            ("browse", "process_s", "in a new process"),
            ("browse_warm", "wall_s", "when warm"),
        ):
            got = self._medians(
                **{str(runs): self._ours(work, runs, folder) for runs, folder in folders.items()}
            )
            yield within(f"Open, list and show, 1,000 runs against 10, {when} (s)", *both(got, figure), 3)

    def workbench(self):
        folders = {rows: self._folder() for rows in (100_000, 1000)}
        for rows, folder in folders.items():
            self._ours("make", rows, folder, "workbench.py")()
        sides = {
            str(rows): self._ours("browse", rows, folder, "workbench.py") for rows, folder in folders.items()
        }
        got = self._medians(**sides)
        yield within(
            "Workbench: open, page and filter 100,000 rows, against 1,000 (s)", *both(got, "wall_s"), 2
        )
        sides = {
            str(rows): self._ours("open_row", rows, folder, "workbench.py")
            for rows, folder in folders.items()
        }
        got = self._medians(**sides)
        yield within(
            "Workbench: open 200 model calls in 100,000 rows, against 1,000 (s)", *both(got, "wall_s"), 2
        )


def both(sides, figure):
    return [side[figure] for side in sides.values()]


def faster(title, ours, other, target):
    return f"{title} (s)", ours["wall_s"], other["wall_s"], other["wall_s"] / ours["wall_s"], "≥", target


def within(title, ours, other, target):
    return title, ours, other, ours / other, "≤", target


def main():
    names = [name for name in vars(Benchmarks) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"by default all of: {' '.join(names)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--size", type=float, default=1, help="scales the rows of the work with a model")
    parser.add_argument("--peers", type=Path, default=HERE.parents[1] / "shared" / "bench")
    arguments = parser.parse_args()
    if not (arguments.peers / "bare_temporal.py").exists():
        sys.exit(f"The peers' scripts are not in {arguments.peers}. Name their folder with --peers.")
    print("| Work | Ours | Other | Ratio | Target | |\n|---|--:|--:|--:|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks = Benchmarks(arguments.peers, arguments.rounds, arguments.size, scratch)
        for name in arguments.names or names:
            for title, ours, other, ratio, sign, target in getattr(benchmarks, name)():
                held = ratio >= target if sign == "≥" else ratio <= target
                figures = " | ".join(f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in (ours, other, ratio))
                print(
                    f"| {title} | {figures} | {sign} {target} | {'met' if held else 'missed'} |", flush=True
                )


if __name__ == "__main__":
    main()
