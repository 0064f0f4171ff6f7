import threading
import time
from collections import Counter

import pytest

import orceval_nb as oe
from orceval_nb.running import launch
from orceval_nb.studies import job
from tests.waiting import until

ROW_USD = {"large": 18e-5, "small": 18e-6}


@pytest.fixture
def flow(ws, model_server):
    """Two steps that echo the input. The small model is as good at `draft`, and useless at `polish`."""
    for model, price in {"openai/large": 10, "openai/small": 1}.items():
        ws.prices.set(model, input=price, output=price)

    def reply(body):
        step, text = body["messages"][-1]["content"].split()
        return "junk" if (step, body["model"]) == ("polish", "small") else text

    model_server.reply = reply
    steps = {"draft": "{{input}}", "polish": "{{steps.draft.text}}"}
    settings = {"model": "openai/large", "api_base": model_server.url}
    return oe.Flow(
        "echo", [oe.LLM(name, prompt=f"{name} {text}", **settings) for name, text in steps.items()]
    )


BOTH = ["openai/large", "openai/small"]
BY_STEP = {"draft": BOTH, "polish": BOTH}


def cases(count):
    return [oe.Case(f"q{n}", f"q{n}", id=str(n)) for n in range(count)]


def test_a_study_finds_the_step_that_can_take_the_cheaper_model(ws, flow, model_server, tmp_path):
    study = ws.study("echo", flow, cases(8), [oe.Equals()], models=BY_STEP, margin_pct=45, concurrency=2)
    assert study.status == "done"
    assert study.table["pass_pct"].tolist() == [100, 0, 100, 0]
    assert study.recommendation.choice == "draft=openai/small, polish=openai/large"
    assert study.recommendation.run == study.runs[2]
    assert study.answers["Which steps can take the cheaper model?"] == (
        "'draft' can take openai/small; 'polish' should keep openai/large."
    )
    assert model_server.peak_in_flight <= 2
    early = Counter(body["model"] for body in model_server.requests[:32])
    assert min(early["large"], early["small"]) >= 8
    assert ws.open_study("echo").table.equals(study.table)
    assert "Use draft=openai/small" in study.report(tmp_path / "study.md").read_text()
    assert "**Its outputs**" in (tmp_path / "study.md").read_text()
    assert "draft=openai/small" in study._repr_html_()
    assert ws.evaluate("echo", flow, cases(1)).version == 1


def test_one_budget_stops_every_choice_and_a_resume_repeats_no_row(ws, flow, model_server):
    study = ws.study("echo", flow, cases(6), [], models=BOTH, budget_usd=4 * ROW_USD["large"], concurrency=1)
    assert study.status == "stopped"
    assert "budget" in study.reason
    assert study.recommendation.run is None
    assert "resume()" in str(study.recommendation)
    assert study.resume().status == "stopped"
    finished = ws.open_study("echo").resume(budget_usd=1)
    assert (finished.status, study.status, len(model_server.requests)) == ("done", "done", 24)
    assert finished.table["choice"].tolist() == BOTH
    assert finished.spent_usd == pytest.approx(12 * sum(ROW_USD.values()))


def test_a_cancelled_study_stops_and_its_runs_can_be_resumed_as_a_study(ws, flow, model_server):
    echo, model_server.reply = model_server.reply, {"text": "slow", "delay": 60}
    study = ws.study("echo", flow, cases(2), [], models=BOTH, wait=False)
    while not model_server.requests:
        time.sleep(0.02)
    assert study.status == "running"
    assert study.table["pass_pct"].isna().all()
    with pytest.raises(oe.Error, match="already running"):
        study.resume()
    assert study.cancel().status == "stopped"
    model_server.reply = echo
    assert oe.Study.of(study.runs).resume().table["pass_pct"].tolist() == [100, 0]


def test_a_retry_takes_its_runs_place_and_again_does_not(ws, flow, model_server):
    model_server.script([{"status": 400}])
    study = ws.study("echo", flow, cases(2), [], models={"draft": BOTH})
    assert study.table["errors"].sum() == 1
    assert study.retry_errors().table["pass_pct"].tolist() == [100, 100]
    runs = study.runs
    runs[1].again(prompts={"draft": "draft nonsense"})
    assert ws.open_study("echo").runs == runs


def test_a_choices_own_failures_are_not_retried_away_without_a_reason(ws, flow, model_server):
    echo = model_server.reply
    model_server.reply = lambda body: {"status": 400} if body["model"] == "small" else echo(body)
    study = ws.study("echo", flow, cases(4), [], models={"draft": BOTH}, margin_pct=60)
    failed, model_server.reply = study.runs[1], echo

    study.retry_errors()
    assert (study.table["pass_pct"].tolist(), study.table["delta_pct"][1]) == ([100, 100], -100)
    assert study.recommendation.run is None
    assert "failed before passing on a retry" in study.notes[0]

    failed.set_aside("the deployment was misconfigured")
    assert study.recommendation.run == study.runs[1]


def test_a_wrong_key_is_raised_with_the_way_to_go_on(ws, flow, model_server):
    model_server.reply = {"status": 401}
    with pytest.raises(oe.Error) as raised:
        ws.study("echo", flow, cases(2), [], models=BOTH)
    assert "ws.open_study('echo', 1).resume()" in raised.value.__notes__[0]


def test_a_model_that_no_case_reached_is_not_recommended(ws, flow):
    draft = flow.steps[0]
    route = oe.Switch("route", on="{{input}}", cases={"never": [draft]}, default=[])
    routed = oe.Flow("routed", [route, draft.changed(name="main", id="main")])
    study = ws.study("routed", routed, cases(4), [], models={"main": BOTH, "draft": BOTH}, margin_pct=80)
    assert study.recommendation.choice == "draft=openai/large, main=openai/small"
    assert "no case reached 'draft'" in study.table["note"][3]


def test_a_step_that_no_check_looks_at_is_pointed_out(ws, flow):
    study = ws.study("echo", flow, cases(2), [], models=BOTH, margin_pct=90, output="{{steps.draft.text}}")
    assert str(study.recommendation).endswith(
        "No check names 'polish' or a later step, so that change may be untested."
    )


def test_a_search_drops_early_confirms_on_other_cases_and_resumes(ws, flow, model_server, temporal_address):
    settings = {"models": BY_STEP, "margin_pct": 35, "search": True}
    study = ws.study("echo", flow, cases(12), [], budget_usd=20 * ROW_USD["large"], **settings)
    assert study.status == "stopped"
    assert study.recommendation.run is None
    with oe.Workspace(study.runs[0].context.store.path, temporal=temporal_address) as reopened:
        reopened.open_study("echo").resume(budget_usd=None)
    assert study.status == "done"
    assert study.table["cases"].tolist() == [12, 12, 4]
    assert study.table["note"][2] == "dropped after 4 cases: it was 100.0 points behind"
    assert study.recommendation.run == study.runs[1]
    assert "on 8 held-out cases" in str(study.recommendation)
    assert study.table["p_adjusted"][1] == pytest.approx(0.65**8)
    assert len(model_server.requests) == 2 * 28


def test_between_rounds_a_search_is_still_running_and_can_be_cancelled_from_elsewhere(ws, flow, monkeypatch):
    between_rounds, progress = threading.Event(), job.progress

    def slow_progress(design, runs):
        between_rounds.set()
        until(lambda: runs[0, 0].folder.with_name("cancel").exists())
        return progress(design, runs)

    monkeypatch.setattr(job, "progress", slow_progress)
    study = ws.study("echo", flow, cases(12), models=BY_STEP, margin_pct=35, search=True, wait=False)
    assert between_rounds.wait(90)
    other = oe.Workspace(ws.path, ws.temporal_address).open_study("echo")
    assert other.status == "running"
    with pytest.raises(oe.Error, match="already running"):
        other.resume()
    assert other.cancel().status == "stopped"
    assert study.wait().table["cases"].tolist() == [4, 4, 4]
    monkeypatch.undo()
    assert study.resume().resume().status == "done"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": "openai/small"}, "a list of model names"),
        ({"models": ["openai/small"]}, "two models or more"),
        ({"models": {}}, "two models or more"),
        ({"models": {"draft": [*BOTH, "openai/small"]}}, "names 'openai/small' twice"),
        ({"models": {"draft": ["openai/large", None]}}, "not the name of a model"),
        ({"models": {"darft": BOTH}}, "did you mean 'draft'"),
        ({"models": [f"openai/m{n}" for n in range(101)]}, "search=True"),
        ({"models": [*BOTH, "openai/mystery"], "budget_usd": 1}, "needs a price for 'openai/mystery'"),
        ({"models": [*BOTH, "openai/mystery"], "search": True}, "search=True needs a price"),
        ({"models": BOTH, "search": True}, "needs 12 or more"),
        ({"models": BOTH, "margin_pct": 100}, "margin_pct"),
        ({"models": BOTH, "repeats": 2}, "did you mean 'repeat'"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(ws, flow, model_server, settings, message):
    with pytest.raises(oe.Error, match=message):
        ws.study("echo", flow, cases(2), [], **settings)
    assert model_server.requests == []
    with pytest.raises(oe.Error, match="no study"):
        ws.open_study("echo")


@pytest.mark.parametrize("change", [{"evaluators": [oe.Regex("q")]}, {"prompts": {"draft": "draft q"}}])
def test_a_run_with_another_setup_is_not_taken_for_a_choice_of_the_study(ws, flow, change):
    study = ws.study("echo", flow, cases(2), [oe.Equals()], models=BOTH)
    baseline, small = study.runs
    small.delete()
    baseline.again(models="openai/small", **change)
    assert (study.runs, study.status) == ([baseline], "stopped")


def test_a_process_that_ends_says_once_how_to_finish_its_study(ws, flow, model_server, capsys):
    model_server.reply = {"text": "late", "delay": 60}
    study = ws.study("s", flow, cases(2), models=BOTH, wait=False)
    launch._stop_at_exit()
    said = "Stopped. The study keeps its rows. ws.open_study('s', 1).resume() finishes it.\n"
    assert (study.status, capsys.readouterr().err) == ("stopped", said)
