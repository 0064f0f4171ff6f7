import logging
import zipfile
from datetime import timedelta

import polars as pl
from temporalio import activity, workflow
from temporalio.common import RetryPolicy

import orceval_nb as oe

FROM_ENVIRONMENT, OF_STEP, OF_JUDGE = (f"sk-planted-{where}-7f3a9c1e" for where in ("env", "step", "judge"))
PLANTED = b"planted-"


@activity.defn
async def call_provider(text: str) -> str:
    if text == "refused":
        raise ValueError(f"Bad key {FROM_ENVIRONMENT}")
    return text


@workflow.defn
class Asking:
    @workflow.run
    async def run(self, text: str) -> str:
        return await workflow.execute_activity(
            call_provider,
            text,
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )


def contents(path):
    if path.suffix == ".parquet":
        return pl.read_parquet(path).write_ndjson().encode()
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as workbook:
            return b"".join(map(workbook.read, workbook.namelist()))
    return path.read_bytes()


def test_a_key_that_a_provider_echoes_is_in_no_file_history_log_or_report(
    embedded_ws, model_server, monkeypatch, tmp_path, caplog, capfd
):
    ws, url = embedded_ws, model_server.url
    monkeypatch.setenv("OPENAI_API_KEY", FROM_ENVIRONMENT)
    caplog.set_level(logging.DEBUG)

    def echo(body):
        key, asked = model_server.headers[-1]["Authorization"], str(body["messages"])
        judging = key.endswith(OF_JUDGE)
        if "revoked" in asked:
            return {"status": 401, "text": f"Incorrect API key provided: {key}"}
        if ("refused" in asked and not judging) or ("unjudged" in asked and judging):
            return {"status": 400, "text": f"Bad request from {key}"}
        return f'{{"verdict": "pass", "score": 1, "reason": "Judged with {key}"}}' if judging else key

    model_server.reply = echo
    judge = oe.Judge("Is it right?", model="openai/judge", api_base=f"{url}/judge", api_key=OF_JUDGE)
    ws.evaluators.add("judge", judge)
    steps = [
        oe.LLM("by_environment", model="openai/mock", api_base=url),
        oe.LLM("by_setting", model="openai/mock", api_base=f"{url}/step", api_key=OF_STEP),
    ]
    cases = [oe.Case(text, "anything") for text in ("fine", "refused", "unjudged")]
    runs = [ws.evaluate(step.name, ws.flows.publish(step), cases, [judge]) for step in steps]
    assert [(run.summary.passed, run.summary.errors) for run in runs] == [(1, 2), (1, 2)]
    assert all("[hidden key]" in error for run in runs for error in run.rows.error.dropna())
    stopped = ws.evaluate("revoked", steps[1], [oe.Case("revoked")], wait=False)
    assert "[hidden key]" in stopped.wait().reason
    runs.append(ws.evaluate("workflow", oe.Workflow(Asking, activities=[call_provider]), cases, live=True))
    assert "[hidden key]" in "".join(runs[-1].rows.error.dropna())

    for number, run in enumerate([*runs, stopped]):
        for suffix in ("html", "md", "xlsx", "csv", "parquet", "json", "xml"):
            run.report(tmp_path / f"report {number}.{suffix}")
    print(steps, judge, runs, ws.execution(runs[1].rows.workflow_id[0]).steps)
    sent = {headers["Authorization"].removeprefix("Bearer ") for headers in model_server.headers}
    assert sent == {FROM_ENVIRONMENT, OF_STEP, OF_JUDGE}
    files = {path: contents(path) for path in tmp_path.rglob("*") if path.is_file()}
    assert any(b"[hidden key]" in content for path, content in files.items() if "temporal.db" in path.name)
    assert [path.name for path, content in files.items() if PLANTED in content] == []
    assert PLANTED.decode() not in caplog.text + "".join(capfd.readouterr())
