"""The outputs given to `record`, kept until all are graded so that the run can be resumed."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Raw

from orceval_nb.core.errors import Damaged
from orceval_nb.core.files import written_whole
from orceval_nb.core.references import needs_hiding
from orceval_nb.core.trace import Trace
from orceval_nb.core.values import Json, cell_marks, encode, with_cells
from orceval_nb.store.hiding import hidden, restored

OUTPUTS = "outputs.jsonl"
_AT_ONCE = 100

Output = tuple[int, int, Trace]
"""A case's position, a repeat, and what was recorded."""


def write_outputs(folder: Path, outputs: Iterable[Output]) -> None:
    """Keep the outputs in a run's folder."""
    outputs = iter(outputs)
    with written_whole(folder / OUTPUTS) as scratch, scratch.open("wb") as file:
        for batch in iter(lambda: list(itertools.islice(outputs, _AT_ONCE)), []):
            traces = [encode(trace) for _, _, trace in batch]
            if needs_hiding(b"".join(traces)):
                traces = list(map(hidden, traces))
            for (position, repeat, trace), text in zip(batch, traces, strict=True):
                file.write(encode((position, repeat, Raw(text), cell_marks(trace.output))) + b"\n")


def read_outputs(folder: Path) -> Iterator[Output]:
    """What `write_outputs` kept."""
    decoder, traces = msgspec.json.Decoder(tuple[int, int, Raw, Json]), msgspec.json.Decoder(Trace)
    try:
        with (folder / OUTPUTS).open("rb") as file:
            for position, repeat, text, marks in map(decoder.decode, file):
                trace = traces.decode(restored(bytes(text)))
                yield position, repeat, msgspec.structs.replace(trace, output=with_cells(trace.output, marks))
    except (OSError, ValueError) as fault:
        raise Damaged(folder / OUTPUTS, fault) from None
