"""Hides keys on their way into a history or the SDK's log, and puts them back as a history is read."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final, Self

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.converter import (
    DataConverter,
    FailureConverter,
    PayloadCodec,
    PayloadConverter,
    SerializationContext,
    WithSerializationContext,
)

from orceval_nb.core import references
from orceval_nb.core.secrets import scrub

_REFERENCES: Final = "orceval-hidden-keys"


def hiding_keys(converter: DataConverter) -> DataConverter:
    """The converter, hiding keys before its own codec sees a payload. Every reader must do the same."""
    return replace(
        converter,
        payload_codec=_KeyCodec(own_codec(converter)),
        failure_converter_class=_hiding_failures(converter.failure_converter_class),
    )


def own_codec(converter: DataConverter) -> PayloadCodec | None:
    """The codec that a converter had before `hiding_keys`."""
    codec = converter.payload_codec
    return codec.inner if isinstance(codec, _KeyCodec) else codec


class _KeyCodec(PayloadCodec, WithSerializationContext):
    """Keeps a payload's references in its metadata. The rest stays readable in the Web UI."""

    def __init__(self, inner: PayloadCodec | None) -> None:
        self.inner = inner

    def with_context(self, context: SerializationContext) -> Self:
        inner = self.inner
        return (
            type(self)(inner.with_context(context)) if isinstance(inner, WithSerializationContext) else self
        )

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        safe = [hidden(payload) for payload in payloads]
        return await self.inner.encode(safe) if self.inner else safe

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [restored(each) for each in (await self.inner.decode(payloads) if self.inner else payloads)]


def hidden(payload: Payload) -> Payload:
    """A payload without its keys."""
    if _REFERENCES in payload.metadata or not references.needs_hiding(payload.data):
        return payload
    text, found = references.hide(payload.data.decode(errors="surrogateescape"))
    metadata = {**payload.metadata, _REFERENCES: ",".join(found).encode()}
    return Payload(metadata=metadata, data=text.encode(errors="surrogateescape"))


def restored(payload: Payload) -> Payload:
    """The payload that `hidden` was given."""
    if _REFERENCES not in payload.metadata:
        return payload
    metadata = dict(payload.metadata)
    found = metadata.pop(_REFERENCES).decode().split(",")
    text = references.restore(payload.data.decode(errors="surrogateescape"), found)
    return Payload(metadata=metadata, data=text.encode(errors="surrogateescape"))


@functools.cache
def _hiding_failures(base: type[FailureConverter]) -> type[FailureConverter]:
    def to_failure(self: Any, error: BaseException, payloads: PayloadConverter, failure: Failure) -> None:
        base.to_failure(self, error, payloads, failure)
        while True:
            texts = {"message": failure.message, "stack_trace": failure.stack_trace}
            if (safe := [scrub(text) for text in texts.values()]) != list(texts.values()):
                # No codec sees a failure's text. It does see these attributes, which readers prefer.
                if not failure.HasField("encoded_attributes"):
                    failure.encoded_attributes.CopyFrom(payloads.to_payload(texts))
                failure.message, failure.stack_trace = safe
            if not failure.HasField("cause"):
                return
            failure = failure.cause

    return type(base.__name__, (base,), {"to_failure": to_failure})


def _hide_in_log(record: logging.LogRecord) -> bool:
    text = logging.Formatter().format(record)
    if (safe := scrub(text)) != text:
        record.msg, record.args = safe, ()
        record.exc_info = record.exc_text = record.stack_info = None
    return True


# A filter sees only its own logger's records. These are the loggers that tell of users' code.
for _name in ("activity", "workflow", "worker._activity", "worker._workflow", "worker._workflow_instance"):
    logging.getLogger(f"temporalio.{_name}").addFilter(_hide_in_log)
