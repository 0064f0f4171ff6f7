"""The table of the executions on a server."""

from typing import Final

import polars as pl
from msgspec import structs

from orceval_nb.core import background
from orceval_nb.running.context import Context
from orceval_nb.temporal.engine import Listed

_AS_ROWS: Final = """
    SELECT DISTINCT ON (workflow_id)
        workflow_id, evaluation || ' v' || version AS run, left(input, 300) AS input
    FROM rows WHERE workflow_id IN (SELECT unnest(?::VARCHAR[])) ORDER BY version
"""


def list_executions(context: Context, query: str | None, limit: int) -> pl.DataFrame:
    """The newest executions that match, each with the first stored run that has it as a row."""
    found = background.wait(context.engine.list(query, limit))
    listed = pl.DataFrame(list(map(structs.astuple, found)), Listed.__struct_fields__, orient="row")
    known = context.store.sql(_AS_ROWS, [[each.workflow_id for each in found]])
    return listed.cast({"workflow_id": pl.String}).join(known, "workflow_id", "left", maintain_order="left")
