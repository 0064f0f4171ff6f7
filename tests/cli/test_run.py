import json
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import orceval_nb as oe
from tests.waiting import until

SHOUT = """
    def shout(input):
        return input.upper()

    def evaluate(ws):
        ws.evaluate("shouting", shout, [oe.Case("a", "A", id="a"), oe.Case("b", "?", id="b")], {})
"""
RECORD = """
    CASES = [oe.Case("a", "A", id="a"), oe.Case("b", "B", id="b")]
    GOOD, BAD = dict(a="A", b="B"), dict(a="A", b="?")
    ws = oe.Workspace("evals")
"""


def script(*lines):
    return RECORD + "".join(f"    {line}\n" for line in lines)


def test_a_file_is_held_to_its_threshold_and_reported(orceval, write, project):
    file = write("checks/shout it.py", SHOUT.format("[]"))
    ended = orceval(
        "run", file, "--json", "out/a", "--junit", "out/b", "--markdown", "out/c", "--html", "out/d"
    )
    assert ended.code == 1
    assert 'b  fail: expected "?", got "B"' in ended.out
    report = json.loads((project / "out/a").read_text())
    assert (report["outcome"], report["evidence"][0]["summary"]["pass_pct"]) == ("failed", 50)
    suite = ElementTree.parse(project / "out/b").getroot()
    assert [case.get("name") for case in suite.iter("testcase") if len(case)] == [
        "(shouting, pass rate)",
        "b",
    ]
    assert "shouting v1 failed" in (project / "out/c").read_text(encoding="utf-8")
    assert "The minimum is 100%" in (project / "out/d").read_text(encoding="utf-8")
    assert orceval("run", file, "--min-pass-pct", 50).code == 0


def test_a_new_process_finds_a_files_functions_and_reruns_the_whole_dataset(orceval, write, ws):
    assert orceval("run", write("checks/shouting.py", SHOUT.format("cases=['a']"))).code == 0
    again = subprocess.run([sys.executable, "-m", "orceval_nb", "run", "shouting"], capture_output=True)
    assert (again.returncode, ws.run("shouting", 2).summary.total) == (1, 2), again.stderr


@pytest.mark.parametrize(
    ("lines", "code", "words"),
    [
        (["ws.record('e', CASES, GOOD)"], 0, "e v1 passed"),
        (["if __name__ == '__main__': ws.record('e', CASES, GOOD, wait=False)"], 0, "e v1 passed"),
        (["ws.record('e', CASES, BAD)", "ws.record('e', CASES, GOOD)"], 1, "e v1, e v2 failed"),
        (["ws.record('e', CASES, BAD)", "raise SystemExit(0)"], 1, "e v1 failed"),
        (["ws.record('e', CASES, BAD).require(90)"], 1, "The minimum is 90%"),
        (["ws.record('e', CASES, GOOD)", "raise SystemExit(1)"], 2, "exited with 1"),
        (["ws.record('e', CASES, GOOD)", "1 / 0"], 2, "ZeroDivisionError"),
        (["ws.record('e', CASES, dict(a='A'))"], 2, "1 row of e v1 errored"),
        (["ws.record('e', [oe.Case(1, id='a')], dict(a=1))"], 2, "no row of e v1 passed or failed"),
        (["ws.record('e', CASES, GOOD)", "def evaluate(ws): pass"], 2, "starts runs as it is imported"),
        (["def main(ws): pass"], 2, "ran no evaluation"),
        (["def ("], 2, "is not valid Python"),
    ],
)
def test_a_script_gives_0_only_if_all_that_it_ran_passed(orceval, write, lines, code, words):
    ended = orceval("run", write("script.py", script(*lines)))
    assert ended.code == code
    assert words in ended.out + ended.err


def test_errored_rows_count_as_not_passed_only_when_allowed(orceval, write):
    file = write("script.py", script("ws.record('e', CASES, dict(a='A'))"))
    codes = [
        orceval("run", file, "--min-pass-pct", pct, *flag).code
        for pct in (50, 51)
        for flag in ([], ["--allow-errors"])
    ]
    assert codes == [2, 0, 2, 1]


def test_a_retry_stands_for_the_run_that_it_retried(orceval, write):
    flaky = "tries = []\n    def flaky(input): tries.append(1); return ['', 'A'][len(tries) - 1] or 1 / 0"
    ended = orceval(
        "run", write("script.py", script(flaky, "ws.evaluate('e', flaky, CASES[:1]).retry_errors()"))
    )
    assert (ended.code, ended.out.splitlines()[-1]) == (0, "e v2 passed.")


def test_a_run_that_was_cut_short_is_broken_whatever_the_threshold(orceval, write):
    slow = "import time\n    def slow(input): time.sleep(30)"
    file = write("script.py", script(slow, "with ws: ws.evaluate('e', slow, CASES, wait=False)"))
    ended = orceval("run", file, "--min-pass-pct", 0, "--allow-errors")
    assert ended.code == 2
    assert "e v1 is stopped, with 0 of 2 rows" in ended.out


def test_a_stored_number_of_rows_at_once_is_kept_until_auto_lifts_it(orceval, ws):
    ws.evaluate("e", lambda text: text, [oe.Case("a", "a")], concurrency=3)
    assert [orceval("run", "e", *words).code for words in ([], ["--concurrency", "auto"])] == [0, 0]
    assert [run.settings["concurrency"] for run in ws.run("e").versions] == [3, 3, None]


def test_param_sets_json_or_text_and_reuse_pays_only_for_what_that_changed(orceval, ws, model_server):
    steps = [oe.LLM(name, model_server.model, "{{input}}", api_base=model_server.url) for name in "ab"]
    ws.evaluate("e", oe.Flow("f", steps), [oe.Case("q", "ok")])

    reused = orceval("run", "e", "--reuse", "--param", "b.seed=7", "--param", "b.prompt=a={{input}}")

    assert (reused.code, len(model_server.requests), "reused 1 model call" in reused.out) == (0, 3, True)
    assert ws.run("e").settings["params"] == {"b.seed": 7, "b.prompt": "a={{input}}"}
    assert (orceval("run", "e").code, len(model_server.requests)) == (0, 5)
    for words, cause in [
        (["--reuse", "--live"], "A live run cannot take --reuse"),
        (["--param", "b.seed"], "NAME=VALUE"),
        (["--param", "c.seed=1"], "no effect"),
    ]:
        refused = orceval("run", "e", *words)
        assert (refused.code, cause in refused.err, len(model_server.requests)) == (2, True, 5)


def test_a_live_evaluation_is_rerun_live_only_when_asked(orceval, ws):
    paid = []
    pay = oe.tool(sample="ok")(lambda: paid.append(1) or "ok")
    pay = oe.Call("pay", pay)
    ws.evaluate("paying", pay, [oe.Case(1, "ok")], live=True)
    refused = orceval("run", "paying")
    assert (refused.code, "--live" in refused.err, len(paid)) == (2, True, 1)
    assert (orceval("run", "paying", "--dry").code, len(paid)) == (0, 1)
    assert (orceval("run", "paying", "--live").code, len(paid)) == (0, 2)


@pytest.mark.parametrize("words", [["--min-pass-pct", 0.95], ["--min-pass-pct", "nan"], ["--dry"], ["--min"]])
def test_bad_usage_is_refused_before_the_file_runs(orceval, write, project, words):
    ended = orceval("run", write("script.py", script("ws.record('e', CASES, GOOD)")), *words)
    assert (ended.code, "Traceback" in ended.err, (project / "evals").exists()) == (2, False, False)


def test_a_file_named_as_another_module_is_refused(orceval, write):
    ended = orceval("run", write("json.py", SHOUT.format("[]")))
    assert (ended.code, "Rename it" in ended.err) == (2, True)


def test_a_refusal_replaces_an_earlier_report(orceval, project):
    (project / "result.json").write_text('{"outcome": "passed"}')
    ended = orceval("run", "missing.py", "--json", "result.json", "--markdown", "s.md", "--html", "s.html")
    assert (ended.code, ended.err.count("\n")) == (2, 1)
    assert json.loads((project / "result.json").read_text())["outcome"] == "broken"


def test_a_models_text_reaches_the_terminal_as_text(orceval, write, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "sk-planted-123456")
    text = r"'\x1b[2J\x9b1m\r\n::error::x sk-planted-123456'"
    lines = [f"def bad(input): raise ValueError({text})", "ws.evaluate('e', bad, [oe.Case(1, 1)])", "bad(1)"]
    for script_lines in (lines[:2], lines):
        ended = orceval("run", write("script.py", script(*script_lines)))
        printed = ended.out + ended.err
        assert r"\x1b[2J" in printed
        assert [part for part in ("\x1b", "\x9b", "\r", "sk-planted") if part in printed] == []
        assert "\n::" not in ended.out


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
def test_a_signal_stops_a_run_cleanly(write, project, ws):
    slow = "import time\n    def slow(input): open('began', 'w').close(); time.sleep(60)"
    command = [
        sys.executable,
        "-m",
        "orceval_nb",
        "run",
        write("s.py", script(slow, "ws.evaluate('e', slow, CASES)")),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        until((project / "began").exists)
        process.send_signal(signal.SIGTERM)
        said = process.stderr.read()
    assert (process.returncode, ws.run("e").status, "Traceback" in said) == (130, "stopped", False)
    assert "resume()" in said
