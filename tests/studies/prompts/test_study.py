import os
import subprocess
import sys

import pytest

import orceval_nb as oe
from orceval_nb import samples
from tests.waiting import until

RULE = "The total of a credit note is negative."
WEAK = samples.EXTRACTION_PROMPT.replace(f"\n{RULE}", "")


def fenced(prompt):
    return f"Here it is.\n```\n{prompt}\n```"


def asked(server):
    return [request["messages"][0]["content"] for request in server.requests]


@pytest.fixture
def proposer(ws, model_server):
    ws.prices.set("openai/mock", input=1, output=2)
    return {"model": "openai/mock", "api_base": model_server.url, "budget_usd": 500}


def test_the_removed_sentence_is_recovered_without_a_look_at_held_out_cases(
    ws, model_server, proposer, tmp_path
):
    cases = samples.generated_invoices(36)
    copies = [oe.Case(f" {case.input.upper()}", case.expected, id=f"copy {case.id}") for case in cases[:6]]
    run = ws.evaluate("invoices", samples.extraction(WEAK), cases + copies)
    model_server.script([fenced(RULE), fenced(WEAK + " {{input.expected}}"), fenced(WEAK + " Please.")])
    model_server.reply = fenced(samples.EXTRACTION_PROMPT)
    study = ws.improve(run, step="extract", **proposer)

    assert (study.status, study.prompt) == ("done", samples.EXTRACTION_PROMPT)
    assert study.proposals_pl["refusal"].to_list() == [
        "it drops '{{input}}'",
        "it adds '{{input.expected}}'",
        None,
        None,
    ]
    assert len(study.held_out) == 24
    assert not [each for each in study.held_out for text in asked(model_server) if each in text]
    credit_notes = sum(run.case(each).expected["total"] < 0 for each in study.held_out)
    assert study.gain_pct == pytest.approx(100 * credit_notes / 24)
    assert 0 < study.interval[0] < study.gain_pct
    assert not set(study.runs[1].rows["case_id"]) & set(study.held_out)
    assert study.spent_usd == pytest.approx(sum(each.totals.spent_usd for each in study.runs) + 4 * 24e-6)
    assert f"+{RULE}" in study.diff.splitlines()
    for suffix in ("md", "json"):
        assert f"+{RULE}" in study.report(tmp_path / f"study.{suffix}").read_text()
    assert "Held-out gain" in study._repr_html_()
    published = ws.open_study("invoices prompt").publish()
    assert (published.version, published.steps[0].prompt) == (1, samples.EXTRACTION_PROMPT)


def shout(text, style="Be plain.", mark="!"):
    if "loud" not in style:
        return text + mark
    return "" if text == "w7" and "rash" in style else text.upper() + mark


def words(**marks):
    return [oe.Case(f"w{n}", f"W{n}?", id=f"w{n}", critical=f"w{n}" in marks) for n in range(15)]


def test_an_apps_parameter_is_improved_dry_and_a_second_test_is_harder(ws, model_server, proposer):
    run = ws.evaluate("words", shout, words(), params={"mark": "?"}, live=True)
    model_server.reply = "Be loud."
    first = ws.improve(run, param="style", **proposer | {"budget_usd": None})
    # Another held-out case does not make the others fresh.
    edited = [oe.Case("w99", "W99?", id="w99"), *words()]
    second = ws.improve(run.again(dataset=edited), param="style", **proposer | {"budget_usd": None})
    assert set(first.held_out) != set(second.held_out)
    assert first.recommendation.run.settings["params"] == {"mark": "?", "style": "Be loud."}
    assert not any(each.live for each in first.runs)
    assert [each.table_pl["p_adjusted"][1] for each in (first, second)] == pytest.approx(
        [2 / 1024, 4 / 2 ** len(second.held_out)]
    )


def test_a_better_prompt_that_breaks_a_held_out_critical_case_is_not_recommended(ws, model_server, proposer):
    cases = [*words()[:7], oe.Case("w7", metrics=[oe.Contains("7")], id="w7", critical=True), *words()[8:]]
    run = ws.evaluate("words", shout, cases, params={"mark": "?"})
    model_server.reply = "Be loud and rash."
    study = ws.improve(run, "style", **proposer | {"budget_usd": None})
    assert study.interval[0] > 0
    with pytest.raises(oe.Error, match="fails 1 critical case"):
        study.publish()


@oe.evaluator(threshold=0.1)
def calm(output):
    return 0.2 if output.isupper() else 0.9


def test_a_prompt_that_passes_more_but_lowers_a_deciding_score_is_not_recommended(
    ws, model_server, proposer, tmp_path, monkeypatch, capsys
):
    cases = [case.changed(metrics=[calm]) for case in words()]
    run = ws.evaluate("words", shout, cases, params={"mark": "?"})
    model_server.reply = "Be loud."
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.chdir(folder)
    study = ws.improve(run, "style", **proposer | {"budget_usd": None})
    assert (study.gain_pct, study.prompt) == (100, None)
    assert "calm" in str(study.recommendation)
    assert (capsys.readouterr().out, list(folder.iterdir())) == ("", [])


def test_a_search_with_no_usable_proposal_ends_and_says_so(ws, model_server, proposer):
    run = ws.evaluate("words", shout, words())
    model_server.reply = {"text": "Be lo", "finish_reason": "length"}
    study = ws.improve(run, param="style", proposals=2, **proposer | {"budget_usd": None})
    assert (study.status, study.prompt, study.gain_pct, len(study.runs)) == ("done", None, None, 1)
    assert "Of 2 proposals, none beat it" in study._repr_html_()
    for bad, message in [({}, "Say what"), ({"param": "stile"}, "did you mean 'style'|Did you mean 'style'")]:
        with pytest.raises(oe.Error, match=message):
            ws.improve(run, **bad, **proposer)
    assert len(ws.studies) == 1


def test_a_budget_a_fault_and_a_cancel_each_resume_and_no_row_is_paid_twice(ws, model_server, proposer):
    run = ws.evaluate("invoices", samples.extraction(WEAK), samples.generated_invoices(36))
    small = run.totals.spent_usd
    study = ws.improve(run, **proposer | {"budget_usd": small})
    assert (study.status, model_server.requests) == ("stopped", [])
    assert study.spent_usd < small
    assert "larger budget_usd" in study.reason

    model_server.script([fenced(WEAK + " Please."), {"status": 401}, {"delay": 60}])
    with pytest.raises(oe.Error):
        study.resume(budget_usd=500)
    study.resume(wait=False)
    until(lambda: len(model_server.requests) == 3)
    assert (study.cancel().status, study.reason) == ("stopped", "It was cancelled.")

    model_server.reply = fenced(samples.EXTRACTION_PROMPT)
    study = ws.open_study("invoices prompt").resume()
    assert study.prompt == samples.EXTRACTION_PROMPT
    assert len(set(asked(model_server)[1:])) == 1
    assert study.spent_usd == pytest.approx(sum(each.totals.spent_usd for each in study.runs) + 2 * 24e-6)


@pytest.mark.skipif(not os.environ.get("LONG_TESTS"), reason="it starts another Python")
def test_a_killed_search_goes_on_from_its_stored_proposals(ws, model_server, proposer, temporal_address):
    ws.evaluate("invoices", samples.extraction(WEAK), samples.generated_invoices(36))
    model_server.script([fenced(WEAK + " Please."), {"delay": 60}])
    opened = f"ws = oe.Workspace({str(ws.path)!r}, {temporal_address!r})"
    code = f"import orceval_nb as oe; {opened}; ws.improve(ws.run('invoices'), **{proposer!r})"
    with subprocess.Popen([sys.executable, "-c", code]) as client:
        until(lambda: len(model_server.requests) == 2 or client.poll() is not None, 150)
        client.kill()
    model_server.reply = fenced(samples.EXTRACTION_PROMPT)
    study = ws.open_study("invoices prompt")
    assert study.status == "interrupted"
    assert study.resume().prompt == samples.EXTRACTION_PROMPT
    assert asked(model_server)[1:] == [asked(model_server)[1]] * 2
    assert study.spent_usd == pytest.approx(sum(each.totals.spent_usd for each in study.runs) + 2 * 24e-6)
