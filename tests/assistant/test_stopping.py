import orceval_nb as oe
from orceval_nb.assistant import Assistant
from tests.waiting import until


def test_a_question_to_a_hanging_model_is_listed_and_stopped(ws, labelled, model_server):
    model_server.script([{"text": "Too late.", "delay": 60}])
    assistant = Assistant(ws, model_server.model, model_server.url)
    question = assistant.start("Well?")
    until(lambda: model_server.requests)
    assert repr(ws.work) == "The question “Well?” is running: model call 1 · cost unknown"
    assert (question.cancel().status, question.answer.failed) == ("stopped", True)
    assert assistant.ask("Now?").text == "ok"
    assert [each["content"] for each in model_server.requests[1]["messages"][1:]] == ["Now?"]


def test_asking_why_a_run_failed_gives_its_summary(ws, labelled):
    for question in ("why did the run fail?", "Why did it fail?", "Why did triage v2 fail?"):
        assert ws.ask(question).text == ws.ask("Summarise this run").text


def test_this_run_from_a_study_is_the_study(ws, labelled):
    study = oe.Study.of(labelled.versions)
    ws.record("other", "tickets", dict.fromkeys("abcd", "refund"))
    summary = ws.ask("Summarise this run", about={"study": study})
    assert study.recommendation.text[:40] in summary.text
    assert [str(each) for each in summary.references] == ["[triage v1]", "[triage v2]"]
    assert "[triage v2] against [triage v1]" in ws.ask("What changed?", about=study).text


def test_many_critical_cases_do_not_push_the_verdict_out_of_an_answer(embedded_ws):
    cases = [oe.Case(n, n, id=f"a refund of the order {n:020}", critical=True) for n in range(20)]
    embedded_ws.record("e", cases, {case.id: case.input for case in cases})
    run = embedded_ws.record("e", cases, {case.id: -1 for case in cases})
    assert "e v2 is worse than e v1" in embedded_ws.ask("What changed?", about=run).text
