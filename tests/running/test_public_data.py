import csv

from rapidfuzz import fuzz, process


def test_every_banking77_row_goes_through_temporal_and_passes_as_in_a_plain_loop(ws, public_data):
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
    run = ws.evaluate("nearest", nearest, dataset, concurrency=64)
    assert (run.summary.total, run.summary.errors, run.rows["workflow_id"].nunique()) == (3080, 0, 3080)
    assert run.summary.passed == sum(nearest(row["text"]) == row["category"] for row in read("test.csv"))
