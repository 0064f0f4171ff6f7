"""How each feature's cost grows: `python benchmarks/wide.py [PART OF A NAME ...]` prints a Markdown table.

Each feature is measured at one size and at ten times that size, after a small warm-up that pays for imports.
The figures are this process's CPU seconds, so Temporal's server, the mock model and `orceval worker` are
left out. A ratio of 10 is linear growth. The features about memory run in a process of their own.
"""

import contextlib
import functools
import gc
import http.server
import io
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from pathlib import Path

import psutil
from temporalio import activity, workflow

import orceval_nb as oe
from orceval_nb import cli

SPAWN = multiprocessing.get_context("spawn")
CLEANUP = contextlib.ExitStack()
FEATURES = {}


def feature(name, unit, size, *variants, memory=False):
    """Register `prepare(ws, size, *variant)`, which gives the work to be measured."""

    def register(prepare):
        for variant in [(each,) for each in variants] or [()]:
            FEATURES[name.format(*variant)] = (
                unit,
                size,
                memory,
                lambda ws, n, v=variant: prepare(ws, n, *v),
            )
        return prepare

    return register


# What is evaluated.


class Model(http.server.BaseHTTPRequestHandler):
    """Given tools and the number N, it calls one N times, five to a turn. Otherwise it says "ok"."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        messages, message = request["messages"], {"role": "assistant", "content": "ok"}
        made = sum(each["role"] == "tool" for each in messages)
        if "tools" in request and made < int(messages[0]["content"]):
            function = {"name": "look_up", "arguments": '{"key": 1}'}
            calls = [{"id": f"c{made + n}", "type": "function", "function": function} for n in range(5)]
            message |= {"content": None, "tool_calls": calls}
        usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"index": 0, "message": message}], "usage": usage}).encode())

    def log_message(self, *_):
        pass


def serve_model(ports):
    http.server.ThreadingHTTPServer.request_queue_size = 128
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model)
    ports.put(server.server_port)
    server.serve_forever()


@functools.cache
def mock_model():
    ports = SPAWN.Queue()
    SPAWN.Process(target=serve_model, args=[ports], daemon=True).start()
    return {"model": "openai/mock", "api_base": f"http://127.0.0.1:{ports.get()}/v1"}


@oe.tool(readonly=True)
def look_up(key: int) -> str:
    """The record with this key."""
    return "found"


def ok(input):
    return "ok"


def prose(seed, size=100_000):
    return random.Random(seed).randbytes(size // 2).hex(" ", 4)[: size - 2] + "ok"


def long_answer(input):
    return prose(input)


@activity.defn
async def tick(number: int) -> int:
    return number


@workflow.defn
class Ticks:
    @workflow.run
    async def run(self, ticks: int) -> str:
        for number in range(ticks):
            await workflow.execute_activity(tick, number, start_to_close_timeout=timedelta(minutes=1))
        return "ok"


def cases(rows):
    return [oe.Case(n, "ok", id=str(n), tags=[f"group {n % 7}"]) for n in range(rows)]


def passing(start):
    def work():
        run = start()
        assert run.summary.pass_pct == 100, run.rows[["reason", "error"]].iloc[0].tolist()

    return work


def command(ws, status, *words):
    with contextlib.redirect_stdout(io.StringIO()):
        assert cli.main([*words, "--workspace", str(ws.path)]) == status


@functools.cache
def pair(ws, rows):
    """The name of an evaluation with two versions, between which a sixth of the cases changed."""
    dataset = ws.datasets.add(f"pair {rows}", cases(rows))
    for every in (10, 11):
        outputs = {str(n): "ok" if n % every else f"wrong {n}" for n in range(rows)}
        ws.record(dataset.name, dataset, outputs, [oe.Equals(), oe.Contains("o")])
    return dataset.name


@functools.cache
def crowded(ws, runs):
    """A workspace of this many runs, over ten datasets, and the workflow id of a row of its last."""
    os.environ["ORCEVAL_TASK_QUEUE"] = "crowd"  # Or the worker of `cluster` would be asked.
    crowd = CLEANUP.enter_context(oe.Workspace(ws.path.with_name(f"crowd {runs}"), ws.temporal_address))
    datasets = [crowd.datasets.add(f"d{n}", cases(1)) for n in range(10)]
    for n in range(runs - 10):
        crowd.record(f"e{n // 10}", datasets[n % 10], {"0": "ok"})
    last = [crowd.evaluate(dataset.name, ok, dataset) for dataset in datasets][-1]
    return crowd, last.row("0").trace.workflow_id


@functools.cache
def cluster(ws):
    """A workspace that takes the embedded server for a cluster, on which `orceval worker` does the work."""
    os.environ["ORCEVAL_TASK_QUEUE"] = "wide"
    CLEANUP.callback(os.environ.pop, "ORCEVAL_TASK_QUEUE")
    command = [sys.executable, "-m", "orceval_nb", "worker", "--temporal", ws.temporal_address]
    worker = CLEANUP.enter_context(
        subprocess.Popen(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE)
    )
    CLEANUP.callback(worker.terminate)
    worker.stdout.readline()
    return CLEANUP.enter_context(oe.Workspace(ws.path.with_name("client"), ws.temporal_address))


# The features.


@feature("agent", "tool calls a row, 2 rows", 25)
def agent(ws, calls):
    step = oe.Agent("agent", tools=[look_up], max_turns=calls, **mock_model())
    return passing(lambda: ws.evaluate("agent", step, [oe.Case(calls, "ok")], repeat=2))


@feature("loop", "items", 100)
def loop(ws, items):
    flow = oe.Flow("loop", [oe.Loop("each", "{{input}}", [oe.Code("inner", ok)]), oe.Code("end", ok)])
    return passing(lambda: ws.evaluate("loop", flow, [oe.Case([f"line {n}" for n in range(items)], "ok")]))


@feature("existing workflow", "activities", 30)
def history(ws, ticks):
    target = oe.Workflow(Ticks, activities=[tick], readonly=[tick])
    return passing(lambda: ws.evaluate("history", target, [oe.Case(ticks, "ok")]))


@feature("100 kB outputs", "rows", 30, memory=True)
def large_outputs(ws, rows):
    return passing(lambda: ws.evaluate("large", long_answer, cases(rows), [oe.Contains()]))


@feature("20 kB recorded outputs", "rows", 500, memory=True)
def large_recording(ws, rows):
    outputs = {str(n): prose(n, 20_000) for n in range(rows)}
    return passing(lambda: ws.record("large", cases(rows), outputs, [oe.Contains()]))


@feature("small runs in one process", "runs", 10, memory=True)
def small_runs(ws, runs):
    return lambda: [passing(lambda: ws.evaluate("small", ok, cases(3)))() for _ in range(runs)]


@feature("50 metrics a case", "rows", 50)
def metrics(ws, rows):
    outputs = {str(n): {f"f{k}": n * k for k in range(50)} for n in range(rows)}

    def case(id):
        return oe.Case(
            id, id=id, metrics=[oe.Equals(value, path=f"$.{k}") for k, value in outputs[id].items()]
        )

    return passing(lambda: ws.record("metrics", list(map(case, outputs)), outputs))


@feature("judge", "rows", 50)
def judge(ws, rows):
    check = oe.Judge("Is it brief?", model="stand-in/small")
    return passing(lambda: ws.record("judged", cases(rows), {str(n): "ok" for n in range(rows)}, [check]))


@feature("study of 3 models", "cases", 15)
def study(ws, rows):
    step = oe.LLM("ask", "stand-in/large", "Classify: refund order {{input}}")
    models = [f"stand-in/{size}" for size in ("large", "medium", "small")]
    return lambda: ws.study("study", step, cases(rows), models=models).report(ws.path / "study.html")


@feature("cluster, the client alone", "rows", 100)
def remote(ws, rows):
    import wide  # The worker cannot import `__main__`.

    client = cluster(ws)
    return passing(lambda: client.evaluate("remote", wide.ok, cases(rows), concurrency=64))


READINGS = {
    "run.failures": lambda run: run.failures,
    "run.explain": lambda run: run.explain("11").cause,
    "comparison frames": lambda run: [(diff := run.compare()).regressed, diff.improved, diff.metric_changes],
}


@feature("{}", "rows", 2000, *READINGS)
def reading(ws, rows, what):
    name = pair(ws, rows)
    return lambda: READINGS[what](ws.run(name))


@feature("run report {}", "rows", 2000, ".html", ".md", ".xlsx", ".csv", ".parquet", ".png", ".json", ".xml")
def run_report(ws, rows, suffix):
    name = pair(ws, rows)
    return lambda: ws.run(name).report(ws.path / f"report{suffix}")


@feature("comparison report {}", "rows", 2000, ".html", ".md", ".xlsx", ".json", ".xml")
def comparison_report(ws, rows, suffix):
    name = pair(ws, rows)
    return lambda: ws.run(name).compare().report(ws.path / f"report{suffix}")


@feature("orceval report", "rows", 2000)
def command_line(ws, rows):
    name = pair(ws, rows)
    return lambda: command(ws, 0, "report", name)


def grades(output):
    return {"recall": output["recall"], "style": output["style"]}


@functools.cache
def scored_pair(ws, rows):
    """The name of an evaluation with two noisy scores and fields, whose second version recalls less."""
    draw = random.Random(rows).uniform
    listed = [oe.Case(n, {"bill": {"total": n, "paid": True}}, id=str(n)) for n in range(rows)]
    dataset = ws.datasets.add(f"scored {rows}", listed)
    for most in (1, 0.7):
        outputs = {
            str(n): {
                "recall": draw(0.6, most),
                "style": draw(0.5, 1),
                "bill": {"total": n, "paid": n % 9 > 0},
            }
            for n in range(rows)
        }
        ws.record(dataset.name, dataset, outputs, [grades, oe.Fields(path="$.bill")])
    return dataset.name


def in_the_workbench(ws, name):
    from orceval_nb import widgets

    assert widgets.RunPanel(ws, ws.run(name)).error is widgets.ComparePanel(ws, ws.run(name)).error is None


SCORE_READINGS = {
    "API": lambda ws, name: [(diff := ws.run(name).compare()).scores, diff.fields, ws.run(name).scores],
    "command line": lambda ws, name: command(ws, 1, "compare", name),
    "workbench": in_the_workbench,
}


@feature("scores and fields compared, {}", "rows", 2000, *SCORE_READINGS)
def scores(ws, rows, how):
    return functools.partial(SCORE_READINGS[how], ws, scored_pair(ws, rows))


@functools.cache
def asked(ws, rows):
    """A finished run of one model step, under a name of its own."""
    step = oe.LLM("ask", prompt="{{input}}", **mock_model())
    return ws.evaluate(f"asked {rows}", step, ws.datasets.add(f"asked {rows}", cases(rows)))


def by_mouse(ws, place, fill, **what):
    """Open a form, fill it in, press Run dry, and give the work once its result is shown."""
    dashboard = ws.dashboard()
    dashboard.go(place, **what)
    fill(dashboard.wait().panel)
    known = [each.key for each in dashboard.selection.values() if isinstance(each, oe.Work)]
    dashboard.wait().press("Run dry", wait=False)
    deadline = time.monotonic() + 120
    while (
        not (work := dashboard.selection.get("study" if place == "studies" else "run")) or work.key in known
    ):
        assert time.monotonic() < deadline, dashboard.text
        time.sleep(0.1)
    work.wait(progress_bar=False)  # The panel's own wait polls its widgets, which no mouse makes it do.
    assert dashboard.wait().panel.error is None, dashboard.text
    dashboard.close()
    return work


@feature("reuse, {}", "rows", 50, "API", "command line", "workbench")
def reuse(ws, rows, how):
    run = asked(ws, rows)

    def fill(form):
        form.shortcuts.reuse.value = True

    if how == "API":
        return passing(lambda: run.again(reuse=True))
    if how == "workbench":
        return passing(lambda: by_mouse(ws, "launch", fill, run=run))
    return lambda: command(ws, 0, "run", run.name, "--reuse")


def knows(input, up_to=10):
    return "ok" if input % 10 < up_to else "no"


@feature("stopping early, {}", "cases", 100, "API", "command line", "workbench")
def stop_early(ws, rows, how):
    name = f"stopping {how} {rows}"
    run = ws.evaluate(name, knows, ws.datasets.add(name, cases(rows)))

    def fill(form):
        form.target.overrides.params.add("up_to").control.value = "3"
        form.shortcuts.baseline.value = (name, run.version)

    if how == "workbench":
        return lambda: by_mouse(ws, "launch", fill, run=run).compare(run).verdict
    if how == "API":
        return lambda: run.again(params={"up_to": 3}, stop_early=True).compare(run).verdict
    return lambda: command(ws, 1, "run", name, "--param", "up_to=3", "--stop-early")


@feature("sweep of 3 values, {}", "cases", 15, "API", "workbench")
def sweep(ws, rows, how):
    grid, dataset = {"up_to": [3, 6, 10]}, ws.datasets.add(f"swept {rows}", cases(rows), flow="knows")
    ws.flows.publish(knows)

    def fill(panel):
        form = panel.press("New study").form
        form.visit(dataset=dataset.name)
        form.sweep.add("up_to").control.value, form.goal.value = "3\n6\n10", "best"

    if how == "workbench":
        return lambda: by_mouse(ws, "studies", fill).recommendation
    return lambda: ws.study("sweep", knows, dataset, params=grid, goal="best").report(ws.path / "s.html")


@feature("conversation", "turns, 2 rows", 10)
def conversation(ws, turns):
    scripts = [oe.Case([f"{n} {turn}" for turn in range(turns)], "ok") for n in range(2)]
    return passing(lambda: ws.evaluate("chat", oe.Conversation(ok), scripts))


@feature("export and import {}", "cases", 2000, ".csv", ".xlsx", ".json", ".jsonl", ".yaml", ".parquet")
def file_format(ws, rows, suffix):
    dataset = ws.datasets[pair(ws, rows)]
    return lambda: ws.datasets.add(f"{rows}{suffix}", dataset.export(ws.path / f"cases{suffix}"))


IN_A_CROWD = {
    "ws.sql": lambda ws, _: ws.sql("SELECT evaluation, avg(score) FROM verdicts GROUP BY ALL"),
    "ws.forecast": lambda ws, _: ws.forecast("d0", ok, "d0"),
    "ws.execution": lambda ws, workflow_id: ws.execution(workflow_id),
    "ws.run_all": lambda ws, _: ws.run_all(),
}


@feature("{}", "runs in the workspace", 100, *IN_A_CROWD)
def many_runs(ws, runs, what):
    return functools.partial(IN_A_CROWD[what], *crowded(ws, runs))


# Measuring.


def cost(work):
    """CPU seconds, and the most MB by which the process grew."""
    gc.collect()
    process, ended = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not ended.wait(0.05):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    start = time.process_time()
    work()
    ended.set()
    return time.process_time() - start, (max(sizes) - sizes[0]) / 2**20


def line(ws, name):
    unit, size, memory, prepare = FEATURES[name]
    prepare(ws, min(size, 20))()
    (small, small_mb), (large, large_mb) = (cost(prepare(ws, n)) for n in (size, 10 * size))
    grown = f"{small_mb:.0f} and {large_mb:.0f} MB" if memory else ""
    sizes = f"{size:,} and {10 * size:,} {unit}"
    return f"| {name} | {sizes} | {small:.2f} | {large:.2f} | {large / small:.1f} | {grown} |"


def line_alone(path, name):
    with oe.Workspace(path) as ws:
        return line(ws, name)


def main(wanted):
    names = [name for name in FEATURES if not wanted or any(part in name for part in wanted)]
    if not names:
        sys.exit(f"The features are: {'; '.join(FEATURES)}.")
    print("| Feature | Sizes | CPU s, small | CPU s, large | Ratio | Memory grew by |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder, oe.Workspace(Path(folder, "evals")) as ws, CLEANUP:
        for name in names:
            if FEATURES[name][2]:
                with ProcessPoolExecutor(1, SPAWN) as process:
                    print(process.submit(line_alone, ws.path, name).result(), flush=True)
            else:
                print(line(ws, name), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
