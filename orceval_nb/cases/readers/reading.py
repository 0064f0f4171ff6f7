"""Any source as test cases."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, Literal

from msgspec import structs

from orceval_nb.cases.case import Case, id_for
from orceval_nb.cases.files import hold_exported
from orceval_nb.cases.readers import cells
from orceval_nb.cases.readers.archives import opened
from orceval_nb.cases.readers.columns import Columns, Roles, names_asked, names_in
from orceval_nb.cases.readers.file_columns import attach_files, columns_naming, warn_of_unnamed
from orceval_nb.cases.readers.metrics import stored_metrics
from orceval_nb.cases.readers.names import without_form
from orceval_nb.cases.readers.other_tools import convert
from orceval_nb.cases.readers.sources import Source, laid_out, read_table
from orceval_nb.cases.readers.table import Layout, SourceTable, table_of, zipped
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, with_cells
from orceval_nb.evaluators import Judge


def read_cases(
    source: "Source | SourceTable",
    *,
    input: Columns = None,
    expected: Columns = None,
    id: str | None = None,
    tags: Columns = None,
    critical: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header: int | None = None,
    ignore: Columns = None,
    files: Columns = None,
    judge: str | Judge | None = None,
    unsupported: Literal["refuse", "disable"] = "refuse",
    trusted: bool = False,
) -> list[Case]:
    """The cases of a file, frame or list, each with an id of its own. See `Datasets.add` for the options."""
    if unsupported not in ("refuse", "disable"):
        raise Error(f'unsupported is "refuse" or "disable", not {unsupported!r}.')
    asked = {"input": input, "expected": expected, "id": id, "tags": tags, "critical": critical}
    layout = Layout(names_asked(asked), encoding, sheet, header, ignore)
    attached: dict[str, str] = {}

    def cases_in(table: SourceTable, trusted: bool, files: Columns, folder: Path) -> list[Case]:
        roles = Roles(table, asked, attach_files(table, files, folder, attached))
        return convert(_build_cases(table, roles, trusted), table, roles, judge, unsupported == "disable")

    source = (
        [source] if isinstance(source, Case) else list(source) if isinstance(source, Iterator) else source
    )
    if isinstance(source, list | tuple):
        numbers = [number for number, item in enumerate(source, 1) if not isinstance(item, Case)]
        cases = list(source)
        if numbers:
            table = table_of("The list", [source[number - 1] for number in numbers], numbers, "item")
            made = cases_in(laid_out(table, layout), True, files, Path())
            for number, case in zip(numbers, made, strict=True):
                cases[number - 1] = case
        return _with_ids(cases, SourceTable("The list", {}, range(1, len(cases) + 1), "item"))

    with opened(source) as found:
        table = read_table(found, layout)
        if not table.numbers:
            where = " under its header" if table.columns else ""
            raise Error(f"{table.place} is empty: it has no rows{where}.")
        if table.zipped_with and files is None:
            files = columns_naming(table, asked)
        cases = _with_ids(cases_in(table, trusted, files, table.folder or Path()), table)
        if table.folder:
            hold_exported(cases, table.folder, table.place, set(attached.values()))
    warn_of_unnamed(table, attached)
    return cases


def _build_cases(table: SourceTable, roles: Roles, trusted: bool) -> list[Case]:
    def column(role: str, read: Callable[[Any], Any], default: Any) -> Any:
        name = roles.chosen.get(role)
        return cells.each(table, name, read, default) if isinstance(name, str) else repeat(default)

    expected: Any = repeat(ABSENT)
    if "expected" in roles.chosen:
        expected = cells.expectations(table, roles.chosen["expected"])
    if "expected_cells" in roles.chosen:
        pairs = zip(expected, column("expected_cells", cells.structure, None), strict=False)
        expected = [with_cells(value, marks) for value, marks in pairs]
    tags = [cells.each(table, name, cells.tags, ()) for name in names_in(roles.chosen.get("tags", {}))]
    made = map(
        Case,
        cells.inputs(table, roles.chosen["input"]),
        expected,
        column("id", cells.case_id, None),
        column("expected_calls", cells.structure, None),
        column("metrics", partial(stored_metrics, trusted=trusted), ()),
        column("metrics_only", cells.flag, False),
        column("enabled", cells.flag, True),
        [sum(parts, ()) for parts in zip(*tags, strict=True)] if tags else repeat(()),
        column("critical", cells.flag, False),
        column("recorded_calls", cells.structure, ()),
        _metadata(table, roles),
        column("origin", cells.structure, None),
        column("events", cells.structure, ()),
    )
    cases: list[Case] = []
    try:
        cases.extend(made)
    except Error as fault:
        raise Error(f"{table.at(len(cases))}: {fault}") from None
    return cases


def _metadata(table: SourceTable, roles: Roles) -> list[dict[str, Any]]:
    others = {without_form(name): cells.values(table, name) for name in roles.rest}
    records = zipped(others, len(table.numbers))
    if isinstance(name := roles.chosen.get("metadata"), str):
        for record, more in zip(records, cells.values(table, name), strict=True):
            if isinstance(more, dict) and record.keys().isdisjoint(more):
                record |= more
            elif more is not ABSENT and more is not None:
                record[without_form(name)] = more
    return records


def _with_ids(cases: list[Case], table: SourceTable) -> list[Case]:
    """Refuses an id that is given twice, and gives one to each case that has none."""
    taken = {case.id for case in cases if case.id is not None}
    if len(taken) < sum(case.id is not None for case in cases):
        raise _repeated_id(cases, table)
    occurrences: dict[str, int] = {}
    for index, case in enumerate(cases):
        if case.id is None:
            cases[index] = case = copy.copy(case)
            structs.force_setattr(case, "id", id_for(case, taken, occurrences))
    return cases


def _repeated_id(cases: Sequence[Case], table: SourceTable) -> Error:
    first: dict[str | None, int] = {}
    index = next(
        i for i, case in enumerate(cases) if first.setdefault(case.id, i) != i and case.id is not None
    )
    name = cases[index].id
    return Error(
        f"{table.place} has the duplicate id {name!r}, at {table.unit} {table.numbers[first[name]]} and "
        f"{table.unit} {table.numbers[index]}. Ids are compared as text, and each case needs its own."
    )
