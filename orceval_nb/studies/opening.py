"""Opening a stored study of either kind."""

from orceval_nb.running.context import Context
from orceval_nb.studies.prompts.study import PromptStudy
from orceval_nb.studies.register import Register
from orceval_nb.studies.stored_study import StoredStudy


def open_study(context: Context, name: str, version: int | None = None) -> StoredStudy:
    """A study that the workspace keeps, by default the latest of its name."""
    entry = Register(context.store).get(name, version)
    return (PromptStudy if entry.body.get("proposer") else StoredStudy)(context, entry)
