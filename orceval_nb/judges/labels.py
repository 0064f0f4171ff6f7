"""People's verdicts on outputs, against which a judge is checked."""

import contextlib
import getpass
from collections.abc import Mapping
from typing import Any, Final

import polars as pl

from orceval_nb.cases import read_records
from orceval_nb.core.errors import Error, NotFound, not_found
from orceval_nb.core.values import ABSENT, Json, as_text, fingerprint, shown, to_json
from orceval_nb.judges.review import check_meant
from orceval_nb.store import Store, StoredRun
from orceval_nb.store.columns import chat

_WORDS: Final = {"pass": "pass", "true": "pass", "1": "pass", "fail": "fail", "false": "fail", "0": "fail"}
_SCHEMA: Final[dict[str, Any]] = {
    "key": pl.String,
    "label": pl.String,
    "note": pl.String,
    "check": pl.String,
    "reviewer": pl.String,
    "labelled_at": pl.Datetime("us", "UTC"),
    "after_verdict": pl.Boolean,
}
_SEEN: Final = "seen"
"""In place of a label, it logs that a reviewer was shown an output's verdicts."""


class Labels:
    """The stored pass or fail labels of an evaluation, each keyed by a case, its input and one output.

    So it holds in every version and repeat that gave that very output, and never for another output.
    Each reviewer has one label for each check, and one for the output as a whole. Each change is added to a
    log, so two people who label at once lose nothing.
    """

    def __init__(self, store: Store, check: str | None = None, reviewer: str | None = None) -> None:
        """`check` and `reviewer` are for the new labels that name none of their own."""
        self._check, self._reviewer = check, reviewer or _login()
        self._log = store.catalog("labels")

    def set(
        self, run: StoredRun, case_id: str, label: str | bool | None, repeat: int = 1, note: str = ""
    ) -> None:
        """Label one row "pass" or "fail". None takes its label away."""
        self._add(run, [{"case_id": case_id, "label": label, "repeat": repeat, "note": note}])

    def set_many(self, run: StoredRun, source: Any, **layout: Any) -> None:
        """Label many rows, or none if any is refused.

        `source` is `{case_id: label}`, or a file, frame or list with case_id and label, and optionally
        repeat, note, check and reviewer. A row of a table whose label is blank is left as it is.
        """
        if isinstance(source, Mapping):
            records = [{"case_id": case_id, "label": label} for case_id, label in source.items()]
        else:
            records = read_records(source, **layout)
            columns = dict.fromkeys(column for record in records for column in record)
            for column in ("case_id", "label"):
                if records and column not in columns:
                    raise not_found("The table of labels", "column", column, columns)
            records = [record for record in records if record.get("label") not in (None, "", ABSENT)]
        self._add(run, records)

    def note_seen(self, run: StoredRun, case_id: str, repeat: int) -> None:
        """Log that the reviewer has seen a row's verdicts, which marks the labels that they change later."""
        keys = _keyed(run, (pl.col("case_id") == case_id) & (pl.col("repeat") == repeat))["key"].drop_nulls()
        for key in keys:
            self._log.put(run.manifest.name, {key: [_SEEN, "", None, self._reviewer]})

    def _add(self, run: StoredRun, records: list[dict[str, Json]]) -> None:
        ids = [str(record.get("case_id")) for record in records]
        rows = _keyed(run, pl.col("case_id").is_in(ids))
        keys = {(case_id, str(repeat)): key for case_id, repeat, key in rows.iter_rows()}
        changes: dict[str, list[str | None]] = {}
        accepted: set[str | None] = set()
        for case_id, record in zip(ids, records, strict=True):
            repeat = _plain(record.get("repeat") or 1, "A repeat")
            if (case_id, repeat) not in keys:
                run.rows_of(case_id)
                raise NotFound(f"The case {case_id!r} has no repeat {repeat} in {run.label}.")
            if (key := keys[case_id, repeat]) is None:
                raise Error(
                    f"The case {case_id!r} has no output to label in {run.label}, because it errored."
                )
            label = _label(record["label"], case_id)
            check, reviewer = (
                _name(record, "check") or self._check,
                _name(record, "reviewer") or self._reviewer,
            )
            if label and check not in accepted:
                check_meant(run, check)
                accepted.add(check)
            key = f"{key} {fingerprint([check, reviewer])}"
            if key in changes and changes[key][0] != label:
                raise Error(f"The same output of the case {case_id!r} is labelled in two ways. Keep one.")
            changes[key] = [label, as_text(to_json(record.get("note") or "", "A note")), check, reviewer]
        if changes:
            self._log.put(run.manifest.name, changes)

    def of(self, run: StoredRun) -> pl.DataFrame:
        """The run's labelled rows: case_id, repeat, label, note, check, reviewer and labelled_at.

        `after_verdict` marks one that was given, or changed, once its reviewer had seen the verdict.
        """
        latest: dict[tuple[str, str | None, str | None], tuple[object, ...]] = {}
        seen: set[tuple[str, str | None]] = set()
        blind: dict[tuple[str, str | None, str | None], str | None] = {}
        for entry in self._log.history(run.manifest.name):
            for name, (label, note, *named) in entry.body.items():
                # Release 0.1.0 named no check or reviewer, and let any later label replace its own.
                key, (check, reviewer) = name.split()[0], named or (None, None)
                if label == _SEEN:
                    seen.add((key, reviewer))
                    continue
                whose = key, check, reviewer
                if (key, reviewer) not in seen:
                    blind[whose] = label
                latest.pop((key, check, None), None)
                latest[whose] = key, label, note, check, reviewer, entry.created_at, label != blind.get(whose)
        labels = pl.DataFrame(list(latest.values()), _SCHEMA, orient="row").drop_nulls("label")
        rows = _keyed(run, pl.lit(bool(latest)))
        return rows.join(labels, on="key", maintain_order="left_right").drop("key")


def _keyed(run: StoredRun, where: pl.Expr) -> pl.DataFrame:
    """case_id, repeat, and the key of the row's output: null if it has none."""
    rows = run.scan().filter(where).sort("position", "repeat")
    # Two chats may well end on the same words.
    output = pl.when(pl.col("actual_output").is_not_null()).then(pl.coalesce(chat(), "actual_output"))
    found = rows.select("case_id", "repeat", "input_hash", "actual_output_is_json", output=output).collect()
    keys = [None if row[-1] is None else fingerprint(row) for row in found.drop("repeat").iter_rows()]
    return found.select("case_id", "repeat", key=pl.Series(keys, dtype=pl.String))


def _login() -> str:
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return "unknown"


def _name(record: dict[str, Json], column: str) -> str:
    value = to_json(record.get(column), f"A label's {column}") if record.get(column) is not ABSENT else None
    return "" if value is None else as_text(value).strip()


def _plain(value: object, place: str) -> str:
    # A column of whole numbers with a gap in it comes out of pandas as floats.
    return as_text(to_json(value, place)).strip().lower().removesuffix(".0")


def _label(value: object, case_id: str) -> str | None:
    if value is None:
        return None
    word = _plain(value, f"The label of the case {case_id!r}")
    if word not in _WORDS:
        raise Error(f'The label of the case {case_id!r} is {shown(word)}. A label is "pass", "fail" or None.')
    return _WORDS[word]
