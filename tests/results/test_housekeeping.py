import pytest

import orceval_nb as oe


def record(ws, name="e", output="no"):
    dataset = ws.datasets.add("d", [oe.Case("q", "yes", id="a")])
    return ws.record(name, dataset, {"a": output})


def test_a_renamed_evaluation_keeps_its_versions_rows_and_labels_and_frees_its_name(embedded_ws):
    ws = embedded_ws
    first, second, _ = record(ws), record(ws, output="yes"), record(ws, "other")
    first.label("a", "pass")
    assert first.rename("Better name").title == "Better name v1"
    assert ws.run("Better name").compare().counts["improved"] == 1
    assert (first.labels_pl["label"].to_list(), first.scan().collect()["evaluation"][0]) == (
        ["pass"],
        "Better name",
    )
    assert (record(ws).version, ws.run("e").labels_pl.height) == (1, 0)
    assert ws.sql_pl("SELECT evaluation, version FROM rows ORDER BY ALL").rows() == [
        ("Better name", 1),
        ("Better name", 2),
        ("e", 1),
        ("other", 1),
    ]
    with pytest.raises(oe.Error, match="e v2 was renamed"):
        second.rows_pl  # noqa: B018
    with pytest.raises(oe.Error, match="is, or was, called 'other'"):
        first.rename("other")


def test_a_ledger_goes_with_the_last_run_that_draws_on_it(embedded_ws):
    def crash(output):
        raise ValueError("no")

    first = embedded_ws.record("e", [oe.Case("q", id="a")], {"a": "x"}, [crash])
    retry, ledgers = first.retry_errors(), embedded_ws.path / "ledgers"
    first.delete()
    assert len(list(ledgers.iterdir())) == 1
    retry.delete()
    assert (list(ledgers.iterdir()), retry.exists) == ([], False)
    with pytest.raises(oe.Error, match="e v2 was deleted"):
        retry.rows_pl  # noqa: B018


def test_an_edited_expectation_is_replaced_only_on_request(embedded_ws):
    run = record(embedded_ws)
    run.dataset.edit("a", expected="maybe")
    with pytest.raises(oe.Error, match=r"was edited since e v1, to .maybe"):
        run.accept("a")
    run.accept("a", overwrite=True)
    assert (run.expectation_now(run.row("a")), run.accept("a").version) == (("accepted", "no"), 3)


@pytest.mark.parametrize("use", [oe.Run.delete, oe.Run.regrade, lambda run: run.rename("f"), oe.Run.scan])
def test_a_run_that_was_renamed_is_not_taken_for_the_next_of_its_old_name(embedded_ws, use):
    stale = record(embedded_ws)
    record(embedded_ws).rename("old")
    new = record(embedded_ws, output="yes")
    with pytest.raises(oe.Error, match="e v1 was renamed"):
        use(stale)
    assert (stale.exists, new.summary.passed) == (False, 1)
