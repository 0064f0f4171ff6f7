"""Whether what a panel has open is still in the workspace."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from orceval_nb.core.errors import NotFound

if TYPE_CHECKING:
    from orceval_nb.workspace import Workspace


def removed(ws: "Workspace", selection: Mapping[str, Any]) -> str | None:
    """The dataset, evaluator, run or study of a selection that is no longer there, by name."""
    for kind, library in (("dataset", ws.datasets), ("evaluator", ws.evaluators)):
        if (name := selection.get(kind)) is not None and name not in library:
            return f"The {kind} {name!r}"
    for kind in ("run", "baseline"):
        if (run := selection.get(kind)) is not None and not run.exists:
            return f"The run {run.title}"
    if (study := selection.get("study")) is not None:
        try:
            ws.open_study(study.name, study.version)
        except NotFound:
            return f"The study {study.name!r}"
    return None
