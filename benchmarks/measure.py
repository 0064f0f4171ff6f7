"""Running one side of a benchmark in a process of its own."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time

import psutil


def measure(*command, env=None):
    """The command's own line of JSON, with its whole duration and the peak memory of all its processes."""
    peak, ended = [0], threading.Event()

    def watch(process):
        while not ended.wait(0.25):
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak[0] = max(peak[0], sum(member.memory_info().rss for member in family))

    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=env)
        threading.Thread(target=watch, args=[psutil.Process(process.pid)]).start()
        failed = process.wait()
        seconds = time.perf_counter() - start
        ended.set()
        output.seek(0)
        errors.seek(0)
        if failed:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()[-3000:]}")
        lines = [line for line in output if line.startswith("{")]
    return (json.loads(lines[-1]) if lines else {}) | {"process_s": seconds, "peak_mb": peak[0] / 2**20}


def medians(rounds, **sides):
    """Run the sides in turn, `rounds` times over, and give the median of each figure of each side."""
    results = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            results[name].append(side())
    return {
        name: {
            figure: statistics.median(result[figure] for result in measured)
            for figure, value in measured[0].items()
            if isinstance(value, int | float)
        }
        for name, measured in results.items()
    }
