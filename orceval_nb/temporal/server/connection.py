"""A client of one Temporal server, which notices when that server goes away."""

import asyncio
import functools
import os
import pkgutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Self
from urllib.parse import quote

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, GetSystemInfoRequest
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import GrpcCompression, RPCError, RPCStatusCode

from orceval_nb.core.errors import Error, ServerLost, describe
from orceval_nb.core.secrets import scrub
from orceval_nb.temporal.executor import AlreadyStarted
from orceval_nb.temporal.server.direct import direct_converter
from orceval_nb.temporal.server.hiding import hiding_keys
from orceval_nb.temporal.server.payloads import FOLDER_VARIABLE, INLINE_LIMIT, PayloadFolder, storage_in
from orceval_nb.temporal.server.throttling import wait_out_rate_limits

_CODEC_VARIABLE = "ORCEVAL_CODEC"
_CONNECT_SECONDS = 8
_START_SECONDS = 10
_PING_SECONDS = 1
_PING_TIMEOUT = timedelta(seconds=4)
_MISSED_PINGS = 3
_NO_ANSWER = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
)


def cluster_settings(address: str | None) -> ClientConnectConfig | None:
    """Temporal's environment settings, with `address` over theirs. None if neither names a server."""
    try:
        settings = ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError) as fault:
        raise Error(f"Temporal's environment settings cannot be read: {fault}") from fault
    if address:
        settings["target_host"] = address
    return settings if settings.get("target_host") else None


class Connection:
    """A connected client, with what is known of its server."""

    def __init__(self, client: Client, ui: str | None, embedded_payloads: Path | None = None) -> None:
        self.client = self.flow_client = client
        self.flow_reader = client.data_converter
        """Reads the history of any flow, whether `flow_client` wrote it or not."""
        if embedded_payloads:
            direct = direct_converter(PayloadFolder(embedded_payloads))
            self.flow_reader = replace(client.data_converter, payload_converter_class=direct)
            self.flow_client = self.client_with(
                replace(self.flow_reader, payload_codec=None, external_storage=None)
            )
        self.address = client.service_client.config.target_host
        self.namespace = client.namespace
        self.embedded = embedded_payloads is not None
        self.payload_limit = None if client.data_converter.external_storage else INLINE_LIMIT
        """The most bytes in one payload, or None where large ones are kept as files."""
        self.lost = False
        self.server_started_at: datetime | None = None
        """When an embedded server began. A power cut before then may have lost the end of its log."""
        self._pages = ui and f"{ui.rstrip('/')}/namespaces/{quote(self.namespace, safe='')}/workflows/"
        self._waiting: set[asyncio.Timeout] = set()
        self._watcher: asyncio.Task[None] | None = None

    @classmethod
    async def to_cluster(cls, address: str | None) -> Self:
        """Connect to `address`, else to the server in Temporal's environment settings."""
        settings = cluster_settings(address)
        if settings is None:
            raise Error(
                "No Temporal server is named. Give its address as host:port, or set TEMPORAL_ADDRESS."
            )
        folder = os.environ.get(FOLDER_VARIABLE)
        client = await _connected(settings, Path(folder) if folder else None, GrpcCompression.GZIP, _codec())
        cloud = settings["target_host"].partition(":")[0].endswith((".tmprl.cloud", ".api.temporal.io"))
        ui = os.environ.get("ORCEVAL_TEMPORAL_UI") or ("https://cloud.temporal.io" if cloud else None)
        return cls(client, ui)

    @classmethod
    async def to_embedded(cls, address: str, ui: str, payloads: Path) -> Self:
        """Connect to the embedded server, which may still be starting."""
        # On loopback the SDK's gzip saves nothing, and takes a sixth of a row's processor time on both sides.
        connect = functools.partial(_connected, {"target_host": address}, payloads, GrpcCompression.NONE)
        # On a busy machine its first requests can fail.
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            with suppress(ServerLost):
                return cls(await connect(), ui, payloads)
            await asyncio.sleep(0.2)
        return cls(await connect(), ui, payloads)

    def url(self, workflow_id: str) -> str | None:
        """An execution's page in Temporal's Web UI, where the UI's address is known."""
        return self._pages + quote(workflow_id, safe="") if self._pages else None

    def client_with(self, converter: DataConverter) -> Client:
        """A client on the same connection, with another data converter."""
        config = self.client.config()
        config["data_converter"] = converter
        return Client(**config)

    async def stop(self, workflow_id: str, reason: str) -> None:
        """Terminate an execution if it is open. Never raises, and waits only briefly for a dead server."""
        if not self.lost:
            with suppress(RPCError, TimeoutError):
                async with asyncio.timeout(_PING_TIMEOUT.total_seconds()):
                    await self.client.get_workflow_handle(workflow_id).terminate(reason=scrub(reason))

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        """Raise ServerLost in the block if the server stops answering. The SDK would retry for minutes."""
        if self.lost:
            raise self._loss()
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        alarm = asyncio.timeout(None)
        try:
            async with alarm:
                self._waiting.add(alarm)
                yield
        except TimeoutError:
            if alarm.expired():
                raise self._loss() from None
            raise
        except WorkflowAlreadyStartedError as fault:
            raise AlreadyStarted(f"The server already has the execution {fault.workflow_id!r}.") from None
        except RPCError as fault:
            if fault.status in _NO_ANSWER:
                raise self._loss() from fault
            raise
        finally:
            self._waiting.discard(alarm)

    async def _watch(self) -> None:
        missed = 0
        while missed < _MISSED_PINGS:
            await asyncio.sleep(_PING_SECONDS)
            if not self._waiting:
                return
            try:
                await self.client.workflow_service.get_system_info(
                    GetSystemInfoRequest(), timeout=_PING_TIMEOUT
                )
                missed = 0
            except RPCError as fault:
                missed = missed + 1 if fault.status in _NO_ANSWER else 0
        self.abandon()

    def abandon(self) -> None:
        """Mark the server as lost: every watched block raises ServerLost."""
        self.lost = True
        while self._waiting:
            self._waiting.pop().reschedule(0)

    def _loss(self) -> ServerLost:
        which = "embedded Temporal server" if self.embedded else "Temporal server"
        return ServerLost(f"The {which} at {self.address} stopped answering.")


@functools.cache
def _runtime(process_id: int) -> Runtime:
    # The SDK's core would write a warning into the notebook for every failure that a row already shows.
    logging = LoggingConfig(filter=TelemetryFilter(core_level="ERROR", other_level="ERROR"))
    return Runtime(telemetry=TelemetryConfig(logging=logging), worker_heartbeat_interval=None)


def _codec() -> PayloadCodec | None:
    if not (name := os.environ.get(_CODEC_VARIABLE)):
        return None
    advice = f"{_CODEC_VARIABLE} must name a PayloadCodec or its class, as module:name. {name!r}"
    try:
        found = pkgutil.resolve_name(name)
        codec = found() if isinstance(found, type) and issubclass(found, PayloadCodec) else found
    except Exception as fault:  # The user's module can raise anything.
        raise Error(f"{advice} cannot be loaded: {describe(fault)}") from fault
    if not isinstance(codec, PayloadCodec):
        raise Error(f"{advice} is a {type(codec).__name__}.")
    return codec


async def _connected(
    settings: ClientConnectConfig,
    payloads: Path | None,
    compression: GrpcCompression,
    codec: PayloadCodec | None = None,
) -> Client:
    address, namespace = settings["target_host"], settings.get("namespace", "default")
    converter = DataConverter(
        payload_codec=codec, external_storage=storage_in(payloads) if payloads else None
    )
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            client = await Client.connect(
                **settings,
                data_converter=hiding_keys(converter),
                runtime=_runtime(os.getpid()),
                grpc_compression=compression,
            )
            wait_out_rate_limits(client.service_client)
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=namespace), retry=True
            )
    except (RuntimeError, ValueError, TimeoutError, RPCError) as fault:
        if isinstance(fault, RPCError) and fault.status not in _NO_ANSWER:
            raise Error(
                f"The Temporal server at {address} refused namespace {namespace!r}: {fault}"
            ) from fault
        cause = "it refused the connection" if "refused" in str(fault).lower() else str(fault)
        raise ServerLost(
            f"Cannot reach the Temporal server at {address}: {cause or 'no answer in time'}. "
            "Check that it is running, and that the address (host:port) and the TLS settings are right."
        ) from fault
    return client
