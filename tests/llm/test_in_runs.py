import itertools

import orceval_nb as oe


def test_run_against_a_server_that_refuses_a_third_of_its_calls_has_no_error(ws, model_server):
    count = itertools.count()
    model_server.reply = lambda _: {"status": 429} if next(count) % 3 == 0 else "ok"
    step = oe.LLM("answer", model="openai/mock", api_base=model_server.url)
    run = ws.evaluate("limited", step, [oe.Case(f"case {number}", "ok") for number in range(20)])
    assert (run.summary.passed, run.summary.total_tokens, len(model_server.requests)) == (20, 20 * 18, 30)
