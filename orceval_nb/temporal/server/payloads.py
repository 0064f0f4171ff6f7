"""Values too large for a Temporal history, kept as files that the history points to."""

import asyncio
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    ExternalStorage,
    StorageDriver,
    StorageDriverClaim,
    StorageDriverRetrieveContext,
    StorageDriverStoreContext,
)

from orceval_nb.core.blobs import SHARED_VARIABLE
from orceval_nb.core.errors import Error
from orceval_nb.core.files import written_whole

FOLDER_VARIABLE = SHARED_VARIABLE
INLINE_LIMIT = 2 * 1024 * 1024
"""The most bytes that Temporal takes in one payload."""

LARGE = 128 * 1024
"""The bytes from which a payload is filed. One request of at most 4 MB can carry many payloads."""

_SHARE_A_FOLDER = f"set {FOLDER_VARIABLE} to a folder that this process and every worker share"


def too_large(what: str, size: int, way_out: str = _SHARE_A_FOLDER) -> str:
    """The message for a value that Temporal cannot take."""
    return (
        f"{what} is {size / 1e6:.1f} MB, over Temporal's limit of 2 MiB for one payload. To pass larger "
        f"values, {way_out}."
    )


def storage_in(folder: Path) -> ExternalStorage:
    """Temporal's external storage, on a folder."""
    return ExternalStorage(drivers=[PayloadFolder(folder)], payload_size_threshold=LARGE)


class PayloadFolder(StorageDriver):
    """Files named by their content, so that a value which passes through many steps is kept once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def name(self) -> str:
        return "orceval-folder"

    async def store(
        self, context: StorageDriverStoreContext, payloads: Sequence[Payload]
    ) -> list[StorageDriverClaim]:
        return await asyncio.to_thread(
            lambda: [StorageDriverClaim({"sha256": self.write(payload)}) for payload in payloads]
        )

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        return await asyncio.to_thread(lambda: [self.read(claim.claim_data["sha256"]) for claim in claims])

    def write(self, payload: Payload) -> str:
        """Keep a payload, and give its digest."""
        content = payload.SerializeToString(deterministic=True)
        digest = hashlib.sha256(content).hexdigest()
        if not (self._folder / digest).exists():
            with written_whole(self._folder / digest) as scratch:
                scratch.write_bytes(content)
        return digest

    def read(self, digest: str) -> Payload:
        """The payload with this digest."""
        if not re.fullmatch("[0-9a-f]{64}", digest) or not (self._folder / digest).exists():
            raise Error(
                f"A large value is not in {self._folder}. "
                f"{FOLDER_VARIABLE} must name a folder that this process and every worker share."
            )
        return Payload.FromString((self._folder / digest).read_bytes())
