import gzip

from orceval_nb.widgets import DatasetsPanel


def test_an_upload_is_told_its_header_row_and_what_to_leave_out(ws):
    content = gzip.compress(b"Tickets,March,Draft\nWrote,Metrics,Team\nhello,revenue,sales\n")
    panel = DatasetsPanel(ws).press("New dataset")
    panel.form.file.receive("march.csv.gz", content)
    panel.form.options["header"].value = "two"
    assert "the first row is 1" in panel.text
    panel.form.options["header"].value = "2"
    panel.form.roles["input"].value = "Wrote"
    assert "column 'Metrics'" in panel.text
    panel.form.options["ignore"].value = "Metrics"
    panel.press("Create dataset")
    assert [(case.input, case.metadata) for case in ws.datasets["march"]] == [("hello", {"Team": "sales"})]


def uploading(ws, name, content):
    panel = DatasetsPanel(ws).press("New dataset")
    panel.form.file.receive(name, content)
    return panel


def test_a_row_that_looks_like_a_header_stays_a_case(ws):
    rows = [f"{n},wrote {n},team,{'question,text' if n == 3 else 'bug,mail'}" for n in range(6)]
    content = "\n".join(["Ticket No,Customer wrote,Correct team,Type,Channel", *rows])
    panel = uploading(ws, "a.csv", content.encode())
    panel.form.roles["input"].value, panel.form.roles["expected"].value = "Customer wrote", "Correct team"
    assert "5 of 6" in panel.text
    assert len(panel.press("Create dataset").dataset) == 6


def test_several_columns_must_be_chosen(ws):
    panel = uploading(ws, "a.csv", b"input,team\nhello,sales\n")
    panel.form.roles["expected"].label = "Several…"
    assert "none is chosen" in panel.text
    assert "none is chosen" in panel.press("Create dataset").error
    assert not ws.datasets


def test_a_file_that_gains_ids_is_stored_as_it_is_previewed(ws):
    dataset = ws.datasets.add("a", [{"input": "hello"}, {"input": "bye"}])
    dataset.edit(dataset.cases[0].id, tags="greeting")
    panel = uploading(ws, "a.csv", b"id,input\nt1,hello\nt2,bye\n")
    assert "t1 hello — greeting" in panel.text.replace("–", "—")
    panel.form.keep_edits.value = False
    assert "greeting" not in panel.text
    panel.form.keep_edits.value = True
    panel.press("Create dataset").answer(True)
    assert [(case.id, case.tags) for case in panel.wait().dataset] == [("t1", ("greeting",)), ("t2", ())]
