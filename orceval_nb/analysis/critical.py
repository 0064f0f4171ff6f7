"""What a run's own rows leave unsaid: critical cases that it skipped, and failures that were retried."""

import polars as pl

from orceval_nb.analysis.counts import is_own_failure
from orceval_nb.store import StoredRun


def unrun_critical(run: StoredRun) -> list[str]:
    """The dataset's critical cases that have no row: disabled, left out of a subset, or not reached."""
    critical = run.scan_cases().filter("critical").select("case_id")
    ran = run.scan().filter("critical").select("case_id")
    return critical.join(ran, on="case_id", how="anti", maintain_order="left").collect()["case_id"].to_list()


def was_retried(run: StoredRun) -> bool:
    """Whether it is a retry, or regrades the rows of one."""
    manifest = run.manifest
    return manifest.retried or (manifest.parent is not None and manifest.retry_of is not None)


def retried_failures(run: StoredRun, *, as_evidence: bool = False) -> pl.DataFrame:
    """case_id, repeat and critical of each row that passes now, and that its target failed before a retry.

    A report tells them all. `as_evidence` leaves out those of a run that was set aside with a reason.
    """
    keys, failed, earlier = ["case_id", "repeat"], [], run
    while was_retried(earlier) and (parent := earlier.parent):
        if not (as_evidence and parent.reason_set_aside):
            failed.append(parent.scan().filter(is_own_failure(parent.manifest)).select(keys))
        earlier = parent
    if not failed:
        return pl.DataFrame(schema={"case_id": pl.String, "repeat": pl.Int32, "critical": pl.Boolean})
    rows = run.scan().filter(status="pass").join(pl.concat(failed), on=keys, how="semi")
    return rows.sort("position").select(*keys, "critical").collect()
