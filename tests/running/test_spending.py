import itertools

import pytest

import orceval_nb as oe

CASES = [oe.Case(f"q{n}", "yes", id=str(n)) for n in range(6)]
USAGE = {"prompt_tokens": 40, "completion_tokens": 10, "total_tokens": 50}
VERDICT = '{"verdict": "pass", "score": 1, "reason": "fine"}'


@pytest.fixture
def ask(ws, model_server):
    """A step that costs $1 a row."""
    ws.prices.set("openai/mock", input=20_000, output=20_000)
    model_server.reply = lambda body: {
        "text": VERDICT if "rubric" in str(body).lower() else "yes",
        "usage": USAGE,
    }
    return oe.LLM("ask", model="openai/mock", prompt="{{input}}", api_base=model_server.url)


def test_a_budget_stops_the_run_in_time_and_more_finishes_it(ws, ask, model_server):
    run = ws.evaluate("e", ask, CASES, budget_usd=4)
    assert (run.status, run.summary.total, "budget" in run.reason) == ("stopped", 4, True)
    assert run.resume().summary.total == 4
    run.resume(budget_usd=10)
    assert (run.status, run.version, run.summary.total_tokens, len(model_server.requests)) == (
        "done",
        1,
        300,
        6,
    )


def test_judges_count_against_the_budget_and_the_concurrency(ws, ask, model_server):
    judge = oe.Judge("The rubric: is it fine?", model="openai/mock", api_base=model_server.url)
    summary = ws.evaluate("e", ask, CASES, [judge], budget_usd=8, concurrency=2).summary
    assert (summary.total, summary.cost_usd, summary.judge_cost_usd) == (
        4,
        pytest.approx(4),
        pytest.approx(4),
    )
    assert model_server.peak_in_flight <= 2


def test_one_budget_covers_a_batch(ws, ask):
    for name in "ab":
        ws.evaluate(name, ask, ws.datasets.add(name, CASES), sample=1)
    batch = ws.run_all(budget_usd=7)
    assert batch.table["finished"].sum() == 7
    assert batch.resume(budget_usd=12).table["status"].tolist() == ["done", "done"]


def test_a_budget_needs_a_price_and_stops_at_a_reply_without_usage(ws, ask, model_server):
    with pytest.raises(oe.Error, match="needs a price for 'openai/other'"):
        ws.evaluate("e", ask, CASES, models="openai/other", budget_usd=1)
    model_server.reply = lambda body: {"text": "yes", "usage": None}
    run = ws.evaluate("e", ask, CASES, budget_usd=1, concurrency=1)
    assert (run.status, run.summary.total, run.summary.cost_usd) == ("stopped", 1, None)


def test_a_forecast_scales_the_last_run_and_reprices_another_model(ws, ask):
    assert ws.forecast("e", ask, CASES).cost_usd is None
    assert ws.forecast("e", ask, CASES, repeat=2, trial=2).cost_usd == pytest.approx(12)
    assert ws.forecast("e", ask, CASES, models="openai/other").cost_usd is None
    ws.prices.set("openai/other", input=2_000, output=2_000)
    assert ws.forecast("e", ask, CASES, models="openai/other").cost_usd == pytest.approx(0.6)


def test_a_forecast_prefers_a_finished_run_to_the_first_rows_of_a_later_one(ws, ask):
    assert ws.evaluate("e", ask, CASES, sample=2).again(budget_usd=1).status == "stopped"
    assert ws.forecast("e", ask, CASES).basis == "scaled from 2 rows of e v1"


def test_a_wrong_key_stops_the_run_at_once(ws, ask, model_server):
    answer, model_server.reply = model_server.reply, lambda body: {"status": 401}
    with pytest.raises(oe.Error, match="key"):
        ws.evaluate("e", ask, CASES, concurrency=1)
    assert (ws.run("e").status, ws.run("e").summary.total, len(model_server.requests)) == ("stopped", 0, 1)
    model_server.reply = answer
    assert ws.run("e").resume().summary.passed == 6


def test_rate_limits_make_a_run_slower_and_not_wrong(ws, ask, model_server):
    calls = itertools.count()
    refusal = {"status": 429, "headers": {"Retry-After": "1"}}
    model_server.reply = lambda body: "yes" if next(calls) % 3 else refusal
    run = ws.evaluate("e", ask, CASES, repeat=2)
    assert (run.summary.passed, run.summary.errors) == (12, 0)
    assert run.rows["wait_ms"].max() >= 1000


def test_a_forecast_follows_the_steps_and_leaves_the_draft_alone(ws, ask):
    second = ask.changed(name="second", id="second")
    ws.evaluate("e", oe.Flow("f", [ask, second]), CASES, sample=1)
    assert ws.forecast("e", oe.Flow("f", [ask]), CASES, wait=False).cost_usd == pytest.approx(6)
    longer = oe.Flow("f", [ask, second, ask.changed(name="third", id="third")])
    assert ws.forecast("e", longer, CASES).cost_usd is None
    assert ws.forecast("e", longer, CASES, trial=1).cost_usd == pytest.approx(18)
    assert len(ws.flows.get("f").steps) == 2


def test_a_raised_budget_holds_for_the_next_version(ws, ask):
    assert ws.evaluate("e", ask, CASES, budget_usd=1).resume(budget_usd=None).again().status == "done"


def test_a_recording_that_met_its_budget_is_resumed_after_a_restart(ws, ask, model_server, tmp_path):
    path = tmp_path / "outputs.csv"
    path.write_text("case_id,output,latency_ms\n" + "".join(f"{n},{n},5\n" for n in range(6)))
    checks = [
        oe.Equals(),
        oe.Judge("The rubric: is it fine?", model="openai/mock", api_base=model_server.url),
    ]
    cases = [oe.Case("q", n, id=str(n)) for n in range(6)]
    first = ws.record("e", cases, path, checks, budget_usd=2)
    assert (first.status, first.summary.total) == ("stopped", 2)
    run = oe.Workspace(ws.path).run("e").resume(budget_usd=10)
    assert (run.version, run.summary.total, run.summary.avg_latency_ms) == (1, 6, 5)
    assert len(model_server.requests) == 6
    whole = ws.record("whole", cases, path, checks[:1])
    assert run.rows["status"].tolist() == whole.rows["status"].tolist()
    assert whole.regrade().rows["status"].tolist() == whole.rows["status"].tolist()
    assert not list(ws.path.rglob("outputs.jsonl"))
