"""With LONG_TESTS=1 and onnxruntime installed, a real embedding model also searches banking77."""

import csv
import os
import random

import ir_measures
import numpy as np
import pytest

import orceval_nb as oe
from orceval_nb.core import background
from orceval_nb.core.trace import StepTrace, Trace
from orceval_nb.core.values import Cell
from orceval_nb.grading.grader import Grader

MEASURES = {"recall": "R", "precision": "P", "hit": "Success", "mrr": "RR", "ndcg": "nDCG"}


def by_ir_measures(measure, k, grades, rankings):
    run = {query: {doc: float(-rank) for rank, doc in enumerate(docs)} for query, docs in rankings.items()}
    reference = ir_measures.parse_measure(f"{MEASURES[measure]}@{k}")
    return {each.query_id: each.value for each in ir_measures.iter_calc([reference], grades, run)}


@pytest.mark.parametrize("measure", MEASURES)
def test_graded_rankings_score_as_in_ir_measures(measure):
    rng, docs = random.Random(7), [f"d{number}" for number in range(15)]
    grades = {
        f"q{number}": {doc: rng.randint(0, 3) for doc in rng.sample(docs, rng.randint(0, 8))}
        | {rng.choice(docs): rng.randint(1, 3)}
        for number in range(60)
    }
    rankings = {query: rng.sample(docs, rng.randint(1, 12)) for query in grades}
    for k in (1, 3, 10):
        check = oe.Retrieval(k=k, measure=measure).check
        ours = {query: check(rankings[query], grades[query]).score for query in grades}
        assert ours == pytest.approx(by_ir_measures(measure, k, grades, rankings), abs=1e-9, rel=0)


@pytest.mark.parametrize(
    ("measure", "score"), [("recall", 0.5), ("precision", 1 / 3), ("ndcg", 1 / (1 + 1 / np.log2(3)))]
)
def test_a_duplicate_takes_a_place_and_earns_nothing(measure, score):
    verdict = oe.Retrieval(["a", "b", "a"], k=3, measure=measure).check(["a", "a", "a", "b"])
    assert (verdict.status, verdict.score) == ("fail", pytest.approx(score))
    assert verdict.reason.endswith('lacks ["b"]')


@pytest.mark.parametrize(
    ("output", "expected", "settings"),
    [
        ([3, 7], Cell("7"), {}),
        (["3", "7"], Cell("[7]"), {}),
        ([3, 7], {"7": 2, "3": 0}, {}),
        ('<think>["7"]</think>```json\n["3", "7"]\n```', [{"id": 7}], {}),
        ([{"id": 3}, {"id": None, "metadata": {"doc_id": 7}}], [7], {}),
        ([{"id": 7, "url": 3}, {"id": 3, "url": 7}], [7], {"key": "url"}),
        ({"answer": "x", "ids": [3, 7]}, [7], {"path": "$.ids"}),
        ({"answer": "x", "ids": [3, 7]}, {"answer": "y", "ids": [7]}, {"path": "$.ids"}),
        ({"docs": [{"n": 3}, {"n": 7}]}, [7], {"path": "$.docs[*].n"}),
        ([[3, 0.9], [7, 0.8]], [7], {"path": "$[*][0]"}),
    ],
)
def test_ids_are_read_from_lists_documents_and_paths(output, expected, settings):
    assert oe.Retrieval(measure="mrr", **settings).check(output, expected).score == 0.5


@pytest.mark.parametrize("output", [None, "a", {"a": 1}, [{"text": "a"}], [True]])
def test_what_is_no_ranking_fails_with_a_score_of_zero_under_negation_too(output):
    for negate in (False, True):
        verdict = oe.Retrieval(["a"], negate=negate).check(output)
        assert (verdict.status, verdict.score) == ("fail", 0)


def test_finding_nothing_scores_zero():
    assert oe.Retrieval(["a"]).check([]).score == 0
    assert oe.Retrieval(["a"], path="$.docs[*].id").check({"docs": []}).score == 0
    assert oe.Retrieval(["a"], step="search").check(["a"]).score == 0


@pytest.mark.parametrize("expected", [[], {"a": 0}, {"a": "high"}, None, [["a"]], " ", "{{steps.a}}"])
def test_an_expectation_with_nothing_to_find_is_refused(expected):
    with pytest.raises(oe.Error, match=r"relevant id|must start with"):
        oe.Retrieval(expected)


def graded(evaluators, case):
    steps = (StepTrace("search", "search", "code", output=["a", "b"]),)
    grade = background.wait(Grader(evaluators, None, {}).grade(case, Trace(output="Yes.", steps=steps)))
    return {verdict.name: verdict.status for verdict in grade.verdicts}


def test_relevant_ids_are_not_compared_with_the_answer():
    check = oe.Retrieval(step="search")
    assert graded([check], oe.Case("q", ["b"])) == {"recall@5 search": "pass"}
    assert graded([], oe.Case("q", ["b"], metrics=[check])) == {"recall@5 search": "pass"}
    assert graded([oe.Retrieval(decides=False)], oe.Case("q", ["b"])) == {"recall@5": "measured"}


def test_the_answer_is_still_checked_when_the_ids_are_in_another_column():
    check = oe.Retrieval("{{metadata.ids}}", step="search", name="found")
    assert graded([check], oe.Case("q", "No.", metadata={"ids": '["b"]'})) == {
        "Equals": "fail",
        "found": "pass",
    }
    assert graded([check], oe.Case("q")) == {"found": "error"}


def embedded(texts):
    onnxruntime = pytest.importorskip("onnxruntime")
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model.onnx"), options)
    vectors = np.zeros((len(texts), 384), np.float32)
    for batch in np.array_split(np.argsort([len(text) for text in texts]), len(texts) // 32):
        tokens = tokenizer.encode_batch([texts[index] for index in batch])
        ids, mask = (
            np.array([each.ids for each in tokens]),
            np.array([each.attention_mask for each in tokens]),
        )
        states = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        vectors[batch] = (states * mask[..., None]).sum(1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.skipif(not os.environ.get("LONG_TESTS"), reason="it embeds 13,083 questions; set LONG_TESTS=1")
@pytest.mark.timeout(1800)
def test_a_real_search_of_banking77_scores_as_in_ir_measures(public_data, embedded_ws, cache):
    train, test = (
        list(csv.DictReader((public_data / "banking77" / name).read_text("utf-8").splitlines(keepends=True)))
        for name in ("train.csv", "test.csv")
    )
    assert (len(train), len(test)) == (10_003, 3_080)
    if not (kept := cache.mkdir("banking77") / "vectors.npy").exists():
        np.save(kept, embedded([row["text"] for row in train + test]))
    docs, questions = np.split(np.load(kept), [len(train)])
    intents = {}
    for number, row in enumerate(train):
        intents.setdefault(row["category"], {})[f"d{number}"] = 1
    grades = {f"q{number}": intents[row["category"]] for number, row in enumerate(test)}
    rankings = {
        query: [f"d{number}" for number in np.argsort(docs @ -vector, kind="stable")[:20]]
        for query, vector in zip(grades, questions, strict=True)
    }
    cases = [
        oe.Case(row["text"], list(grades[query]), id=query) for query, row in zip(grades, test, strict=True)
    ]
    outputs = [{"case_id": query, "output": ids} for query, ids in rankings.items()]
    checks = [oe.Retrieval(k=10, measure=measure) for measure in MEASURES]
    verdicts = embedded_ws.record("search", cases, outputs, checks).verdicts_pl
    for measure in MEASURES:
        ours = dict(verdicts.filter(name=f"{measure}@10").select("case_id", "score").rows())
        theirs = by_ir_measures(measure, 10, grades, rankings)
        gap = max(abs(ours[query] - theirs[query]) for query in grades)
        print(f"{measure}@10: {np.mean(list(ours.values())):.4f}, largest difference {gap:.1e}")
        assert gap < 1e-9
    assert verdicts.filter(name="hit@10")["score"].mean() > 0.9


@pytest.mark.parametrize(
    "expected", ["a, b", "a;b", "a|b", "['a', 'b']", "[a b]", "1 2", [{"id": "a", "relevance": 0}]]
)
def test_ids_that_would_be_misread_are_refused_before_a_run_in_any_column(expected):
    case = oe.Case("q", expected, id="c", metadata={"ids": expected})
    for check in (oe.Retrieval(negate=True), oe.Retrieval("{{metadata.ids}}")):
        with pytest.raises(oe.Error, match=r"Case 'c': Retrieval expects the relevant ids, as in \["):
            Grader([check], None, {}).check([case], None)
    assert oe.Retrieval().check(["Paris, Texas"], ["Paris, Texas"])
    assert oe.Retrieval().check(["refund policy.pdf"], Cell("refund policy.pdf"))


def test_a_column_that_no_case_has_is_refused_before_a_run():
    judge = oe.Judge("faithfulness", model="stand-in/large", context="{{metadata.idz}}")
    for check in (oe.Retrieval("{{metadata.idz}}"), judge):
        with pytest.raises(oe.Error, match="did you mean 'ids'"):
            Grader([check], None, {}).check([oe.Case("q", metadata={"ids": ["a"]})], None)


def test_a_document_that_lacks_the_path_raises_no_other_documents_rank():
    check = oe.Retrieval(["a"], k=2, measure="mrr", path="$[*].meta.id")
    found, nameless = {"meta": {"id": "a"}}, {"text": "no id"}
    verdict = check.check([nameless, found])
    assert (verdict.status, verdict.score, "found no id" in verdict.reason) == ("fail", 0, True)
    assert check.check([{"meta": {"id": "b"}}, found, nameless]).score == 0.5
