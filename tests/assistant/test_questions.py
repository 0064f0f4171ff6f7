import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import orceval_nb as oe
from orceval_nb.assistant import Assistant, Citation
from orceval_nb.assistant.answers import PAGE_BYTES, Draft, quoted, size_of
from orceval_nb.assistant.exchange import CONTEXT_BYTES, MAX_TURNS
from orceval_nb.assistant.focus import Focus
from orceval_nb.assistant.grounding import unsourced_figures
from orceval_nb.assistant.tools.runs import SummarizeRun
from orceval_nb.llm.loading import load
from tests.json_values import json_values


def last_result(server):
    return [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"][
        -1
    ]


@pytest.mark.parametrize(
    ("question", "tool", "told"),
    [
        (
            "Summarise this run",
            "summarize_run",
            ["2 of 4 rows passed: 50.0%", "regression (1)", "#d] (critical)"],
        ),
        ("Why did this case fail?", "explain_case", ["[triage v2 #d] fail", "never passed", 'got "other"']),
        (
            "What changed?",
            "compare_runs",
            ["Inconclusive", "#a] regressed", '"refund" → "shipping"', "#b] improved"],
        ),
        ("Which datasets cover this flow?", "flow_coverage", ["1 dataset", "[dataset tickets v1]: 4 cases"]),
    ],
)
def test_a_standard_question_gets_the_same_facts_with_a_model_or_without(
    ws, labelled, ask, model_server, question, tool, told
):
    about = {"run": labelled, "flow": "triage"}
    plain = ws.ask(question, about=about)
    assert model_server.requests == []
    assert [fact for fact in told if fact not in plain.text] == []
    answer = ask((tool, {}), "Here it is.", question=question, about=about)
    assert (answer.text, answer.approval, last_result(model_server)) == ("Here it is.", None, plain.text)
    assert answer.evidence[0].references == plain.references


def greet(name, prompt="Say hello."):
    return prompt


def test_what_changed_quotes_the_edit(ws):
    edited = ws.evaluate("greetings", greet, [oe.Case("Ann", "Say hi.")]).again(params={"prompt": "Say hi."})
    assert '"Say hello." → "Say hi."' in ws.ask("What changed?", about=edited).text


def test_this_means_what_is_open(ws, labelled, ask, model_server):
    first = ws.run("triage", 1)
    assert ws.ask("summarize this run", about=first).text.startswith("[triage v1]")
    assert ws.ask("Summarise triage v1").text.startswith("[triage v1]")
    assert ws.ask("What changed in triage?", about="tickets").text.startswith("[triage v2] against")
    assert ws.ask("Why did case a fail in triage v1?").text.startswith("[triage v1 #a]")
    assert ws.ask("Summarise", about=ws.datasets["tickets"]).text.startswith("[triage v2]")
    assert ws.ask("What changed?", about=first.compare(labelled)).text.startswith(
        "[triage v1] against [triage v2]"
    )
    assert "no earlier version" in ws.ask("What changed?", about=first).text
    assert "regression" in ws.ask("Why did this case fail?", about={"case_id": "a", "repeat": 1}).text
    ask("Yes.", about=first)
    assert 'Open: run "triage" version 1.' in model_server.requests[0]["messages"][0]["content"]
    with pytest.raises(oe.Error, match="did you mean 'triage'"):
        ws.ask("What changed?", about="triag")


def test_a_failure_is_told_apart_as_a_dead_path_a_stale_expectation_or_a_wrong_call(ws):
    ws.record("paths", [oe.Case("x", id="p", metrics=[oe.Equals(1, path="$.total")])], {"p": {"sum": 1}})
    assert "dead path" in ws.ask("Why did case p fail?").text
    ws.record("stale", [oe.Case("x", "old", id="s")], {"s": "old"})
    ws.record("stale", [oe.Case("x", "new", id="s")], {"s": "old"})
    assert "stale expectation" in ws.ask("Why did s fail?").text
    case = oe.Case("x", id="t", expected_calls=[{"name": "pay", "arguments": {"amount": 5}}])
    made = [{"name": "pay", "arguments": {"amount": 50}}]
    ws.record("calls", [case], [{"case_id": "t", "output": "ok", "tool_calls": made}])
    text = ws.ask("Why did t fail?").text
    assert 'Missing call: pay {"amount":5}' in text
    assert 'Extra call: pay {"amount":50}' in text


def test_the_model_reads_a_flow_its_datasets_and_a_linked_execution(ws, paid, ask, model_server):
    workflow_id = ws.run("refunds").row("o1").trace.workflow_id
    answer = ask(
        ("list_workspace", {}),
        ("flow_coverage", {"flow": "refund"}),
        ("read_dataset", {"dataset": "orders", "case_id": "o2"}),
        ("explain_case", {"case_id": "o1", "evaluation": None}),
        ("read_execution", {"workflow_id": workflow_id}),
        "Done.",
    )
    listing, coverage, case, why, execution = (found.text for found in answer.evidence)
    assert listing.startswith("1 evaluation, 1 dataset and 1 flow.")
    assert "Its latest run is [refunds v1] (dry, done): 2 of 2 rows passed" in coverage
    assert case.splitlines() == ["[dataset orders v1 #o2]", 'Input: "o2"', 'Expected: "paid"']
    assert workflow_id in why
    assert '- Call pay {"order":"o1"} → "paid"' in execution


def test_with_no_model_another_question_lists_the_standard_ones(ws):
    answer = ws.ask("Is it any good?")
    assert answer.failed
    assert "'What changed?'" in answer.text
    assert ws.ask("What changed?").text == "This workspace has no run yet."
    with pytest.raises(oe.Error, match="at most 4,000 bytes"):
        ws.ask("x" * 5000)


def test_only_references_that_exist_become_links(labelled, ask):
    answer = ask("See [triage v2 #a] and [dataset tickets v1 #b], not [triage v2 #zz] or [triage v9].")
    assert answer.references == [Citation("run", "triage", 2, "a"), Citation("dataset", "tickets", 1, "b")]
    assert answer.body.endswith("not [no such reference] or [no such reference].")
    assert "'triage v2 #zz' and 'triage v9', which this workspace does not have" in answer.text


def test_an_id_with_brackets_is_still_a_link(ws, ask):
    ws.record("e", [oe.Case("x", "y", id="row[0]")], {"row[0]": "z"})
    answer = ask(("summarize_run", {}), "[e v1 #row[0]] failed.")
    assert answer.lines() == [[Citation("run", "e", 1, "row[0]"), " failed."]]


def test_an_invented_id_gives_a_plain_message_unless_the_model_mends_it(labelled, ask, model_server):
    answer = ask(("explain_case", {"case_id": "zz"}), "zz failed because of a typo.")
    assert "The model asked for what is not there. triage v2 has no case 'zz'" in answer.text
    assert last_result(model_server).startswith("Error: triage v2 has no case 'zz'")
    assert (
        ask(("explain_case", {"case_id": "zz"}), ("explain_case", {"case_id": "a"}), "It broke.").warnings
        == []
    )


def test_a_figure_that_no_analysis_gave_is_named(labelled, ask):
    answer = ask(("summarize_run", {}), "50% passed, up from 97.5%.")
    assert answer.warnings == ["Do not rely on '97.5%': the model wrote that, and no analysis gave it."]
    assert unsourced_figures("83% of 1,200 rows in v12, for $0.05; 3 points", ["83.3% 1200 $0.0532"]) == []
    assert unsourced_figures("84% and 5%", ["83.3%"]) == ["84%", "5%"]


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (("approve", {}), "has no tool 'approve'"),
        (("summarize_run", "{not json"), "not valid JSON"),
        (("summarize_run", "[1]"), "must be a JSON object"),
        (("summarize_run", {"offset": -1}), "offset"),
        (("summarize_run", {"run": "x"}), "has no setting 'run'"),
        (("propose_run", {"live": "no"}), "live"),
    ],
)
def test_a_bad_call_goes_back_to_the_model(labelled, ask, model_server, call, told):
    assert ask(call, "Sorry.").body == "Sorry."
    assert told in last_result(model_server)


@pytest.mark.parametrize(
    ("replies", "told", "requests"),
    [
        ([{"status": 401, "text": "bad key sk-secret-123456"}], "key", 1),
        ([{"status": 400, "text": "tools are not supported"}], "tools are not supported", 1),
        ([{"text": " "}], "Its reply was empty", 1),
        ([("list_workspace", {})] * 20, "kept making the same call", 3),
        ([("list_workspace", {"offset": n}) for n in range(20)], f"after {MAX_TURNS} turns", MAX_TURNS),
        ([("sql", {"query": "x" * 20_000})], "outgrew the room", 1),
    ],
)
def test_a_model_that_fails_or_loops_gives_a_plain_message(ask, model_server, replies, told, requests):
    answer = ask(*replies, api_key="sk-secret-123456")
    assert (answer.failed, len(model_server.requests)) == (True, requests)
    assert told in answer.text
    assert "sk-secret" not in answer.text


def test_sql_reads_the_tables_and_nothing_else(ws, labelled, ask, model_server, tmp_path, monkeypatch):
    def result(query):
        ask(("sql", {"query": query}), "Done.")
        return last_result(model_server)

    private, copy = tmp_path / "private.csv", tmp_path / "copy.csv"
    private.write_text("word\nswordfish\n")
    assert result("SELECT version, count(*) AS n FROM rows GROUP BY 1 ORDER BY 1 DESC;") == (
        'version | n\n- "2" | "4"\n- "1" | "4"'
    )
    for query in (
        f"FROM read_csv('{private}')",
        f"COPY rows TO '{copy}'",
        "DROP VIEW rows",
        "SELECT 1; SELECT 2",
    ):
        assert result(query).startswith("Error: Give one SELECT")
    assert "swordfish" not in json.dumps(model_server.requests)
    assert not copy.exists()
    assert result("FROM range(10000000000)").splitlines()[-2:] == [
        '- "39"',
        "There are more rows. Aggregate them, or use ORDER BY and OFFSET.",
    ]
    monkeypatch.setattr("orceval_nb.assistant.tools.workspace.SQL_SECONDS", 0.1)
    assert "stopped after 0.1 s" in result("SELECT sum(range) FROM range(1000000000000)")


def test_a_key_in_a_case_is_not_sent(ws, ask, model_server, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-shop-0123456789abcdef")
    ws.datasets.add("d", [oe.Case("x" * 60 + " sk-shop-0123456789abcdef", id="k")])
    ask(("read_dataset", {}), "Done.")
    assert "[hidden key]" in last_result(model_server)
    assert "sk-shop" not in json.dumps(model_server.requests)


def test_a_follow_up_keeps_the_conversation_within_a_bound(ws, labelled, ask, model_server):
    ask("Case a broke.", question="What broke?").ask("Why?")
    assert [message["content"] for message in model_server.requests[-1]["messages"][1:]] == [
        "What broke?",
        "Case a broke.",
        "Why?",
    ]
    assistant, model_server.reply = Assistant(ws, model_server.model, model_server.url), "word " * 250
    for number in range(6):
        assistant.ask(f"Question {number}")
    asked = [
        message["content"] for message in model_server.requests[-1]["messages"] if message["role"] == "user"
    ]
    assert asked == ["Question 3", "Question 4", "Question 5"]


def test_pages_cover_every_failing_case_once(ws):
    cases = [oe.Case(number, "right", id=f"c{number}") for number in range(100)]
    ws.record("e", cases, {case.id: "wrong" for case in cases})
    seen, offset = [], 0
    while offset is not None:
        page = SummarizeRun(offset=offset).answer(Focus(ws))
        seen += [reference.case_id for reference in page.references if reference.case_id]
        offset = page.next_offset
    assert seen == [case.id for case in cases]


def test_old_results_make_room_for_new_ones(ws, ask, model_server):
    ws.datasets.add("d", [oe.Case("长" * 200 + str(number)) for number in range(80)])
    assert ask(*[("read_dataset", {"offset": 10 * page}) for page in range(7)], "Done.").text == "Done."
    messages = model_server.requests[-1]["messages"]
    assert sum(size_of(message.get("content") or "") for message in messages) <= CONTEXT_BYTES
    assert "These are 61 to" in messages[-1]["content"]


@given(st.lists(json_values, max_size=60))
def test_whatever_a_value_holds_it_is_one_line_of_one_page(values):
    draft = Draft()
    shown = draft.fill(quoted(value, 2000) for value in values)
    answer = draft.done()
    assert (len(answer.lines()), answer.references) == (shown, [])
    assert size_of(answer.text) <= PAGE_BYTES


def test_a_question_about_100_000_rows_sends_under_8_000_tokens(ws, ask, model_server):
    cases = [oe.Case(f"Ticket {number}: my parcel is late. " * 9, "shipping") for number in range(1000)]
    ids = [case.id for case in ws.datasets.add("tickets", cases)]
    outputs = [
        {
            "case_id": case_id,
            "repeat": repeat,
            "output": "shipping" if number % 3 else f"no idea {number} " * 30,
        }
        for number, case_id in enumerate(ids)
        for repeat in range(1, 101)
    ]
    assert ws.record("big", "tickets", outputs).summary.total == 100_000
    answer = ask(("summarize_run", {}), ("explain_case", {"case_id": ids[0]}), "A third fail.")
    assert "66,600 of 100,000 rows passed" in answer.evidence[0].text
    # Every request, whole, as it went over the wire.
    sent = "".join(json.dumps(request, ensure_ascii=False) for request in model_server.requests)
    tokens = len(load().litellm.encode(model="gpt-4", text=sent))
    assert len(model_server.requests) == 3
    assert tokens < 8000
