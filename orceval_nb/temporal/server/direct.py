"""A converter that hides keys and files large values by itself, for flows on the embedded server.

With a codec or external storage, the SDK walks each of a worker's messages three times over, which is a
tenth of the processor time of a row. This converter does the same work as each payload is made.
"""

from collections.abc import Sequence
from typing import Any, Final

from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadConverter

from orceval_nb.core.values import encode
from orceval_nb.temporal.server.hiding import hidden, restored
from orceval_nb.temporal.server.payloads import LARGE, PayloadFolder

FILED: Final = "orceval-file"
"""In the metadata of a payload that stands for a file, with its digest."""


def direct_converter(folder: PayloadFolder) -> type[PayloadConverter]:
    """The class of converter whose large values are in this folder. The SDK gives it no arguments."""
    usual = DataConverter.default.payload_converter

    def filed(payload: Payload) -> Payload:
        if len(payload.data) < LARGE:
            return payload
        digest = folder.write(payload)
        metadata = {"encoding": b"json/plain", FILED: digest.encode()}
        return Payload(metadata=metadata, data=encode({"sha256": digest}))

    def fetched(payload: Payload) -> Payload:
        return folder.read(payload.metadata[FILED].decode()) if FILED in payload.metadata else payload

    class DirectConverter(PayloadConverter):
        def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
            return [filed(hidden(payload)) for payload in usual.to_payloads(values)]

        def from_payloads(
            self, payloads: Sequence[Payload], type_hints: list[type] | None = None
        ) -> list[Any]:
            return usual.from_payloads([restored(fetched(payload)) for payload in payloads], type_hints)

    return DirectConverter
