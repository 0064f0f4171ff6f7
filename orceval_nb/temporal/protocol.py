"""The messages between a run and the plugin on a worker, as JSON text, which any converter passes.

An execution that needs the plugin is started under a guarded type name, which only the plugin registers. A
worker without the plugin therefore cannot run it at all, however workers come and go on the queue.
"""

from collections.abc import Sequence
from typing import Final, Literal

import msgspec
from msgspec import Struct

from orceval_nb import __version__
from orceval_nb.core.values import Json

GUARDED: Final = "orceval:"
"""The start of a guarded workflow type."""
REVISION: Final = 3
"""A change to these messages or to the guard's rules must raise it, so that older workers are refused."""
PROBE_TYPE: Final = "OrcevalPluginProbe"
READINESS_TYPE: Final = "OrcevalReadiness"
LEDGER_TYPE: Final = "OrcevalLedger"
RECORD_ACTIVITY: Final = "orceval_note"
SETTINGS_KEY: Final = "orceval_settings"
HELD: Final = "A dry run held the command"
IDENTITY_MARK: Final = "+orceval"
BUILD_ID: Final = f"orceval-nb-{__version__}"
"""Left without one, the SDK makes it by reading every imported module."""

Parameters = dict[str, list[str]]
"""The parameter names of each workflow or activity."""


class Inventory(Struct, frozen=True):
    """What a worker runs. It is the result of the probe."""

    workflows: Parameters
    activities: Parameters
    revision: int = 1


class GuardSettings(Struct, frozen=True, omit_defaults=True):
    """How one execution is to be run. They are its last argument.

    A memo holds only 40 kB on Temporal Cloud, and a header would not pass through the user's codec.
    """

    live: bool = False
    readonly: tuple[str, ...] = ()
    samples: dict[str, Json] = {}
    recorded: list[dict[str, Json]] = []
    models: str | dict[str, str] | None = None
    signals: tuple[str, ...] = ()
    """The names of those that the case sends. Each must reach its handler."""


class GuardRecord(Struct, frozen=True, omit_defaults=True):
    """What the plugin did about one call. It reaches the history as the result of a local activity."""

    name: str
    kind: str
    arguments: list[Json]
    position: int
    """How many calls the run had made before. Records reach the history later than the calls around them."""
    activity_id: str | None = None
    """Set when the activity then really runs, under this id."""
    answered_by: Literal["tool", "recording", "sample"] = "tool"
    result: Json = None
    error: str | None = None
    refusal: str | None = None
    """Why the execution cannot count, even if the workflow catches the exception."""
    model: str | None = None
    replaced_model: str | None = None


def unpacked_settings(data: bytes) -> GuardSettings | None:
    """The settings in an argument's JSON, or None if it is an argument of the workflow's own."""
    if not data.startswith(f'{{"{SETTINGS_KEY}":'.encode()):
        return None
    return msgspec.json.decode(data, type=dict[str, GuardSettings])[SETTINGS_KEY]


def call_arguments(values: Sequence[Json], names: Sequence[str] | None) -> Json:
    """An activity's arguments as a tool call shows them.

    One object, which is Temporal's convention, stands for itself. Others go by parameter name where the
    names are known, and else in a list.
    """
    if len(values) == 1 and isinstance(values[0], dict):
        return values[0]
    if not values or (names is not None and len(values) <= len(names)):
        return dict(zip(names or (), values, strict=False))
    return list(values)
