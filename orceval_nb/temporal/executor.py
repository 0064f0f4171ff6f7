"""What a run asks of Temporal: one execution per row."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from orceval_nb.core.attachments import FileRef
from orceval_nb.core.errors import Error
from orceval_nb.core.events import Event
from orceval_nb.core.trace import ToolCall, Trace
from orceval_nb.core.values import Json

if TYPE_CHECKING:
    from orceval_nb.llm import Prices


class Options(Struct, frozen=True):
    """The settings of a run that reach its executions."""

    live: bool = False
    timeout: float = 300
    concurrency: int = 16
    prices: "Prices" = {}
    models: str | dict[str, str] | None = None
    """The models to swap as it runs. A Flow's LLM and Agent steps arrive with theirs overridden."""
    keep_messages: bool = True
    files: Sequence[FileRef] = ()
    """Those of the cases, which a worker elsewhere must be able to read."""


class AlreadyStarted(Error):
    """The server has had an execution with this id."""


class Executor(Protocol):
    """Executes one target, under one set of options."""

    @property
    def is_elsewhere(self) -> bool:
        """Whether the target's code runs in another process."""

    @property
    def writes_unannounced(self) -> bool:
        """Whether a row can write without calling `about_to_write` in this process first."""

    @property
    def reserves_calls(self) -> bool:
        """Whether its worker can reserve model calls in the ledger of a run that has a budget."""

    async def execute(
        self, workflow_id: str, input: Json, recorded_calls: Sequence[ToolCall], events: Sequence[Event] = ()
    ) -> Trace:
        """Execute once. Cancelling the task stops the execution on the server.

        A failure of this row is a Trace with its status and root cause. Only ServerLost and AlreadyStarted
        are raised, or Halt for what every row would meet.
        """

    async def recover(self, workflow_id: str, events: Sequence[Event] = ()) -> Trace | None:
        """Settle an execution that an interrupted run had started.

        If it closed by itself, with all its events, this is its Trace. Otherwise it is stopped: if a tool
        that writes may have started, the result is a failed Trace with `may_have_written` set, and if not,
        None, which means that the row can run again under a new id.
        """

    async def close(self) -> None:
        """Stop whatever was started for these executions."""
