"""The one list of a workspace's work in progress."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from orceval_nb.core import wording
from orceval_nb.core.errors import Error
from orceval_nb.results.run import Run
from orceval_nb.running.context import Context
from orceval_nb.running.work import Work
from orceval_nb.store.manifest import RunStatus


class WorkLine(NamedTuple):
    """Some work in a few words. `tone` is its status, or once it is done good, info, warn or bad."""

    work: Work
    status: RunStatus
    tone: str
    title: str
    text: str
    spend: str

    @classmethod
    def of(cls, work: Work) -> "WorkLine":
        """How far it has got, or how it ended."""
        if (status := work.status) == "done":
            tone, text = work.result_in_words()
            return cls(work, status, tone, f"{work.title} finished", text, work.spend_in_words())
        text = wording.joined(work.progress_in_words(), "" if status == "running" else work.reason or "")
        return cls(work, status, status, f"{work.title} is {status}", text, work.spend_in_words())

    def __repr__(self) -> str:
        return f"{self.title}: {wording.joined(self.text, self.spend)}"


class WorkList:
    """All that is running, oldest first. What has ended stays until it is dismissed, or was waited for."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def __iter__(self) -> Iterator[Work]:
        return (line.work for line in self.lines())

    def __len__(self) -> int:
        return len(self.lines())

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.lines())) or "No work is in progress."

    def refresh(self) -> None:
        """Add the runs that are going on elsewhere, such as in another notebook."""
        context = self.context
        for run in context.store.runs():
            job = context.jobs.get(run.manifest.id)
            if (job is None or job.ended.done()) and run.lease.is_held:
                context.work.setdefault(run.manifest.id, Run(context, run))

    def lines(self) -> list[WorkLine]:
        """Each one's progress or result, and its spend, as they stand now."""
        listed, lines, needless = self.context.work, {}, set()
        for key, work in listed.copy().items():
            try:
                if isinstance(work, Run) and not work.stored.folder.exists():
                    needless.add(key)
                lines[key] = line = WorkLine.of(work)
                if line.status == "running":  # A batch or a study stands for its runs.
                    needless |= {run.key for run in work._runs()} - {key}
            except Error:  # Its runs were deleted.
                needless.add(key)
        for key in needless:
            listed.pop(key, None)
        return [line for key, line in lines.items() if key not in needless]

    def dismiss(self, work: Work) -> None:
        """Take work that has ended off the list. What is running stays."""
        if work.done:
            self.context.work.pop(work.key, None)

    def watch(self, on_start: Callable[[], object]) -> Callable[[], None]:
        """Call `on_start`, which must not block, whenever work begins. Calling the result ends that."""
        self.context.on_work.add(on_start)
        return lambda: self.context.on_work.discard(on_start)
