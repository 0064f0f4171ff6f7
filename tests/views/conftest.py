import pytest
from msgspec.structs import replace

import orceval_nb as oe
from orceval_nb.store import Store
from tests.views.pages import HOSTILE


@pytest.fixture(scope="session")
def recorder(tmp_path_factory):
    """A workspace for recorded runs, which need no server."""
    with oe.Workspace(tmp_path_factory.mktemp("views")) as workspace:
        yield workspace


@pytest.fixture(scope="session")
def triage(recorder):
    """Three versions on 40 cases: c20 is slow, c39 unchecked. In the second, c0 to c9 fail and c10 errors."""
    labels = ["billing", "refund"]
    cases = [
        oe.Case(
            f"ticket {n}", labels[n % 2], id=f"c{n}", tags=["edge" if n < 8 else "common"], critical=n == 9
        )
        for n in range(39)
    ] + [oe.Case("ticket 39", id="c39", tags=["common"])]

    def version(wrong, cost, missing=None):
        outputs = [
            {
                "case_id": f"c{n}",
                "output": labels[(n + (n < wrong)) % 2],
                "latency_ms": 9000 if n == 20 else 100 + n,
                "cost_usd": cost,
                "tokens": 10,
            }
            for n in range(40)
            if n != missing
        ]
        return recorder.record("triage", cases, outputs, [oe.Equals()])

    return version(0, 0.002), version(10, 0.001, missing=10), version(0, 0.0005)


@pytest.fixture(scope="session")
def hostile(recorder):
    """Two runs in which the name, ids, tags, inputs, outputs and check are all hostile text."""
    cases = [oe.Case(text, "fine", id=text, tags=[text]) for text in HOSTILE]

    def version(right, cost):
        outputs = [
            {
                "case_id": text,
                "output": "fine" if right else text,
                "latency_ms": 1 if n else 900,
                "cost_usd": cost,
            }
            for n, text in enumerate(HOSTILE)
        ]
        return recorder.record(HOSTILE[0], cases, outputs, [oe.Equals(name=HOSTILE[1])])

    return version(True, 0.2), version(False, 0.1)


@pytest.fixture(scope="session")
def subjects(triage):
    return {
        "run": triage[1],
        "comparison": triage[1].compare(triage[0]),
        "study": oe.Study.of(triage, margin_pct=15),
    }


@pytest.fixture(scope="session")
def hostile_subjects(hostile):
    return {"run": hostile[1], "comparison": hostile[1].compare(hostile[0]), "study": oe.Study.of(hostile)}


def cut_short(workspace, whole, name, rows):
    run, writer = Store(workspace.path).create_run(replace(whole.manifest, name=name, id=name))
    for position, case in enumerate(whole.cases()[:rows]):
        writer.add(position, case, whole.rows_of(case.id)[0], "checks")
    if rows:
        writer.save(writer.take())
    writer.close("stopped", "Its budget ran out.")
    return run


@pytest.fixture(scope="session")
def stopped(recorder, triage):
    """A run that was stopped after 3 of its 40 rows, all of them passes."""
    return cut_short(recorder, triage[0].stored, "stopped", 3)


@pytest.fixture(scope="session")
def unstarted(recorder, triage):
    return cut_short(recorder, triage[0].stored, "unstarted", 0)
