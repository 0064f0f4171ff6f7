"""With LONG_TESTS=1 all 3,080 rows are run, and otherwise a sample."""

import csv
import os

from rapidfuzz import fuzz, process

ROWS = 3080 if os.environ.get("LONG_TESTS") else 300


def test_banking77_rows_go_through_temporal_and_pass_as_in_a_plain_loop(ws, public_data):
    def read(name):
        with (public_data / "banking77" / name).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    known = read("train.csv")[::40]
    texts = [row["text"] for row in known]

    def nearest(text):
        return known[process.extractOne(text, texts, scorer=fuzz.ratio)[2]]["category"]

    dataset = ws.datasets.add(
        "banking", public_data / "banking77" / "test.csv", input="text", expected="category"
    )
    run = ws.evaluate("nearest", nearest, dataset, concurrency=64, sample=ROWS)
    rows, answers = run.rows, {row["text"].strip(): row["category"] for row in read("test.csv")}
    assert (len(dataset), len(rows), run.summary.errors, rows["workflow_id"].nunique()) == (
        3080,
        ROWS,
        0,
        ROWS,
    )
    assert run.summary.passed == sum(nearest(text) == answers[text.strip()] for text in rows["input"])
