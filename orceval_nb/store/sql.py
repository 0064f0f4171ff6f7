"""SQL over a workspace, in an in-memory DuckDB that can read the workspace's tables and nothing else."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import duckdb
import polars as pl

from orceval_nb.core.errors import Damaged, Error
from orceval_nb.store import parts
from orceval_nb.store.case_tables import CaseRecord, CaseTables
from orceval_nb.store.catalog import Catalog
from orceval_nb.store.dataset_names import DatasetNames
from orceval_nb.store.listing import table_of
from orceval_nb.store.stored_run import StoredRun
from orceval_nb.store.tables import schema_of

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}
_VIEW_NAMES = "The views are runs, rows, verdicts, scores, steps, tool_calls, model_calls and cases."
_VIEWS = """
    CREATE VIEW rows AS SELECT * EXCLUDE (verdicts, steps, tool_calls, model_calls, call_keys, call_replays)
        FROM saved_rows;
    CREATE VIEW verdicts AS SELECT evaluation, version, case_id, repeat, unnest(item)
        FROM (SELECT *, unnest(verdicts) AS item FROM saved_rows);
    CREATE VIEW scores AS SELECT evaluation, version, case_id, repeat,
            CASE WHEN key IS NOT NULL AND count(DISTINCT (evaluator, key IS NULL))
                OVER (PARTITION BY evaluation, version, coalesce(key, evaluator)) > 1
            THEN evaluator || '.' || key ELSE coalesce(key, evaluator) END AS name,
            value, evaluator, decides
        FROM (SELECT * EXCLUDE (item), item.name AS key, item.value AS value FROM (
            SELECT evaluation, version, case_id, repeat, name AS evaluator, status <> 'measured' AS decides,
                unnest(coalesce(scores, [{'name': NULL, 'value': score}])) AS item
            FROM verdicts WHERE status NOT IN ('error', 'skipped')))
        WHERE NOT isnan(value);
    CREATE VIEW steps AS SELECT evaluation, version, case_id, repeat, step_number, unnest(item)
        FROM (SELECT *, unnest(steps) AS item, generate_subscripts(steps, 1) AS step_number FROM saved_rows);
    CREATE VIEW tool_calls AS SELECT evaluation, version, case_id, repeat, call_number, unnest(item)
        FROM (SELECT *, unnest(tool_calls) AS item, generate_subscripts(tool_calls, 1) AS call_number
              FROM saved_rows);
    CREATE VIEW model_calls AS SELECT * EXCLUDE (known, spans) RENAME (new_messages AS messages) FROM (
        SELECT * REPLACE (CASE WHEN spans IS NOT NULL THEN '[' || coalesce(array_to_string(
            flatten(list_transform(spans, lambda span: known[span.start + 1 : span.stop])), ','
        ), '') || ']' END AS new_messages)
        FROM (SELECT evaluation, version, case_id, repeat, call_number, unnest(item), known
              FROM (SELECT *, unnest(model_calls) AS item, generate_subscripts(model_calls, 1) AS call_number,
                        flatten(list_transform(model_calls, lambda made: made.new_messages)) AS known
                    FROM saved_rows)));
    CREATE VIEW cases AS SELECT dataset, dataset_version,
        saved_cases.* EXCLUDE (filename, expected_cells, hidden_keys)
        FROM datasets JOIN saved_cases USING (filename);
"""


class SqlSources(NamedTuple):
    """Where the views get their files."""

    runs: Callable[[], list[StoredRun]]
    datasets: Catalog
    names: DatasetNames
    case_tables: CaseTables


def select(
    sources: SqlSources, query: str, parameters: Sequence[object], timeout: float | None
) -> pl.DataFrame:
    """The result of one SELECT."""
    # A run that is resumed meanwhile may merge its parts between the listing and the query.
    with contextlib.suppress(FileNotFoundError, duckdb.IOException, duckdb.PermissionException):
        return _select(sources, query, parameters, timeout)
    try:
        return _select(sources, query, parameters, timeout)
    except (duckdb.IOException, duckdb.PermissionException) as fault:
        raise Error(f"The query failed: {fault}\n{_VIEW_NAMES}") from None


def _select(
    sources: SqlSources, query: str, parameters: Sequence[object], timeout: float | None
) -> pl.DataFrame:
    with duckdb.connect(config=_SETTINGS) as database:
        _add_tables(database, sources)
        alarm = threading.Timer(timeout or threading.TIMEOUT_MAX, database.interrupt)
        alarm.start()
        try:
            if not _is_one_select(database, query):
                raise Error("Give one SELECT. The workspace's tables are read-only.")
            table = _frame(database.sql(query, params=parameters))
        except (duckdb.IOException, duckdb.PermissionException):
            raise
        except duckdb.InterruptException:
            raise Error(f"The query was stopped after {timeout} s.") from None
        except duckdb.Error as fault:
            raise Error(f"The query failed: {fault}\n{_VIEW_NAMES}") from None
        finally:
            alarm.cancel()
    # DuckDB's sums arrive as decimals, which pandas would hold as objects.
    decimals = {name: kind for name, kind in table.schema.items() if isinstance(kind, pl.Decimal)}
    return table.cast({name: pl.Float64 if kind.scale else pl.Int64 for name, kind in decimals.items()})


def _is_one_select(database: duckdb.DuckDBPyConnection, query: str) -> bool:
    def kinds(text: str) -> list[duckdb.StatementType]:
        return [statement.type for statement in database.extract_statements(text)]

    if (found := kinds(query)) == [duckdb.StatementType.SELECT]:
        return True
    # A PIVOT first makes a type of its columns' names. It only reads if it can stand as a subquery.
    try:
        return kinds(f"FROM ({query.strip().rstrip(';')}\n)") == found
    except duckdb.ParserException:
        return False


def _frame(result: duckdb.DuckDBPyRelation) -> pl.DataFrame:
    """The result in polars, which has no intervals: they become durations, or text inside another value."""
    columns, durations = [], []
    for number, (name, kind) in enumerate(zip(result.columns, result.types, strict=True), 1):
        value = f"#{number}"
        if kind.id == "interval":
            value = f"epoch_us({value})"
            durations.append(number - 1)
        elif "INTERVAL" in str(kind):
            value += "::VARCHAR"
        columns.append(duckdb.SQLExpression(value).alias(name))
    table: pl.DataFrame = result.select(*columns).pl()
    return table.with_columns(pl.nth(each).cast(pl.Duration("us")) for each in durations)


def _add_tables(database: duckdb.DuckDBPyConnection, sources: SqlSources) -> None:
    runs = sources.runs()
    row_files: list[str] = []
    renamed: dict[str, str] = {}
    growing = [parts.scan([])]
    datasets = []
    for run in runs:
        try:
            if run.status == "running":
                growing.append(run.scan())  # It is read now, since a merge may soon remove its files.
            elif run.is_renamed:  # Its files have an earlier name.
                renamed |= {str(part.path): run.manifest.name for part in run.parts()}
            else:
                row_files += [str(part.path) for part in run.parts()]
        except Damaged as damage:
            warnings.warn(f"{damage} {run.label} is left out of this query.", stacklevel=2)
    for entry in sources.datasets.latest():
        name = sources.names.name_of(entry.name)
        try:
            datasets.append((name, entry.version, str(sources.case_tables.path(entry.body["key"]))))
        except Damaged as damage:
            warnings.warn(f"{damage} The dataset {name!r} is left out of this query.", stacklevel=2)
    case_files = sorted({file for _, _, file in datasets})

    columns = {"dataset": pl.String, "dataset_version": pl.Int64, "filename": pl.String}
    database.register("runs", table_of(runs))
    database.register("datasets", pl.DataFrame(datasets, columns, orient="row"))
    database.register("growing_rows", pl.concat(growing).collect())
    database.register("no_cases", schema_of(CaseRecord).to_frame())
    rows, cases = ["FROM growing_rows"], ["SELECT *, '' AS filename FROM no_cases"]
    if row_files:
        rows.append(f"FROM {_files(row_files, like=database.view('growing_rows'))}")
    if renamed:
        names = pl.DataFrame({"filename": list(renamed), "new_name": list(renamed.values())})
        database.register("new_names", names)
        rows.append(
            f"""SELECT * EXCLUDE (filename, new_name) REPLACE (new_name AS evaluation)
            FROM {_files(renamed, like=database.view("growing_rows"), named=True)}
            JOIN new_names USING (filename)"""
        )
    if case_files:
        cases.append(f"FROM {_files(case_files, like=database.view('no_cases'), named=True)}")
    for view, selects in (("saved_rows", rows), ("saved_cases", cases)):
        database.execute(f"CREATE VIEW {view} AS {' UNION ALL BY NAME '.join(selects)}")
    database.execute(_VIEWS)
    database.execute("SET allowed_paths = ?", [[*row_files, *renamed, *case_files]])
    database.execute(
        "SET TimeZone = 'UTC'; SET enable_external_access = false; SET lock_configuration = true"
    )


def _files(paths: Iterable[str], like: duckdb.DuckDBPyRelation, *, named: bool = False) -> str:
    """The SQL that reads files with the columns of `like`, and with their `filename` if they are `named`.

    What an older file lacks is null. Left to work out the columns, DuckDB opens every file for every view.
    """
    columns = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}"
        for name, kind in zip(like.columns, like.types, strict=True)
    )
    files = ", ".join("'" + path.replace("'", "''") + "'" for path in paths)
    return (
        f"read_parquet([{files}], schema = MAP {{{columns}}}, filename = {named}, hive_partitioning = false)"
    )
