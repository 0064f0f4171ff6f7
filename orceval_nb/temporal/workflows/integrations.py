"""A Workflow's client and plugins: those that were given, and those that its agents cannot run without."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from types import CodeType, ModuleType
from typing import Any

import temporalio.client
from temporalio.client import Client, ClientConfig, Interceptor
from temporalio.converter import DataConverter
from temporalio.service import ConnectConfig, ServiceClient

from orceval_nb.core.errors import Error, describe
from orceval_nb.targets.workflow import Workflow
from orceval_nb.temporal.server.connection import Connection
from orceval_nb.temporal.server.hiding import hiding_keys, own_codec
from orceval_nb.temporal.workflows.plugin import Plugin


def plugins_for(target: Workflow) -> list[Any]:
    """The plugins to run a target with. An agent framework that its classes use gets its default one."""
    given = [plugin for plugin in target.given_plugins() if not isinstance(plugin, Plugin)]
    if target.task_queue or not {"agents", "pydantic_ai"} & sys.modules.keys():
        return given
    used = _reached(target.classes())
    try:
        return [*given, *_for_openai_agents(used, given), *_for_pydantic_ai(used, given)]
    except ImportError as fault:
        raise Error(
            f"Workflow {target.name!r} runs an agent, and so needs Temporal's integration for it. Install "
            f"temporalio-openai-agents or pydantic-ai-slim[temporal]. ({describe(fault)})"
        ) from fault


def client_for(
    connection: Connection, target: Workflow, plugins: Sequence[Any], interceptors: Sequence[Interceptor] = ()
) -> Client:
    """A client that writes and reads payloads as the target's worker does."""
    converter: DataConverter = target.converter() or DataConverter.default
    if target.task_queue is None:
        # Only a worker of ours is sure to have our codec, and the values that we keep in files.
        ours = connection.client.data_converter
        converter = replace(
            converter,
            payload_codec=converter.payload_codec or own_codec(ours),
            external_storage=converter.external_storage or ours.external_storage,
        )
    config = connection.client_with(converter).config()
    config["interceptors"] = [*config["interceptors"], *interceptors]
    config["plugins"] = [plugin for plugin in plugins if isinstance(plugin, temporalio.client.Plugin)]
    if target.task_queue is None:
        config["plugins"] = [*config["plugins"], _HidingPlugin()]
    try:
        return Client(**config)
    except Exception as fault:  # A plugin can raise anything.
        raise Error(f"A plugin of workflow {target.name!r} cannot be used: {describe(fault)}") from fault


class _HidingPlugin(temporalio.client.Plugin):
    """Comes last, since another plugin may replace the converter."""

    def configure_client(self, config: ClientConfig) -> ClientConfig:
        config["data_converter"] = hiding_keys(config["data_converter"])
        return config

    async def connect_service_client(
        self, config: ConnectConfig, next: Callable[[ConnectConfig], Awaitable[ServiceClient]]
    ) -> ServiceClient:
        return await next(config)


def _for_openai_agents(used: list[object], given: list[Any]) -> list[Any]:
    runner = getattr(sys.modules.get("agents"), "Runner", None)
    if runner is None or not any(each is runner for each in used):
        return []
    from temporalio.openai_agents import OpenAIAgentsPlugin

    return [] if any(isinstance(plugin, OpenAIAgentsPlugin) for plugin in given) else [OpenAIAgentsPlugin()]


def _for_pydantic_ai(used: list[object], given: list[Any]) -> list[Any]:
    # Nothing can have made a durable agent without importing this.
    integration = sys.modules.get("pydantic_ai.durable_exec.temporal")
    if integration is None:
        return []
    agents = [
        each
        for each in used
        if isinstance(each, sys.modules["pydantic_ai.agent"].AbstractAgent)
        and (isinstance(each, integration.TemporalAgent) or integration.TemporalDurability.from_agent(each))
    ]
    plugins = [integration.AgentPlugin(agent) for agent in agents]
    if agents and not any(isinstance(plugin, integration.PydanticAIPlugin) for plugin in given):
        plugins.append(integration.PydanticAIPlugin())
    return plugins


def _reached(classes: Sequence[type]) -> list[object]:
    """What workflow code names, followed through the user's own functions and classes but not activities."""
    found: dict[int, object] = {}
    waiting: list[object] = [*classes]
    while waiting:
        if id(value := waiting.pop()) not in found:
            found[id(value)] = value
            waiting += _named_by(value)
    return list(found.values())


def _named_by(value: object) -> Iterator[object]:
    if isinstance(value, staticmethod | classmethod) or inspect.ismethod(value):
        yield value.__func__
    elif isinstance(value, list | tuple | dict):
        yield from value.values() if isinstance(value, dict) else value
    elif isinstance(value, type) and _is_users(value.__module__):
        yield from (*value.__bases__, *vars(value).values())
    elif inspect.isfunction(value) and "__temporal_activity_definition" not in vars(value):
        yield getattr(value, "__wrapped__", None)
        if _is_users(value.__module__):
            names = set(_names_in(value.__code__))
            named = [value.__globals__.get(name, sys.modules.get(name)) for name in names]
            named += inspect.getclosurevars(value).nonlocals.values()
            yield from named
            for module in named:
                if isinstance(module, ModuleType):
                    yield from map(vars(module).get, names)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package not in {*sys.stdlib_module_names, "temporalio"} and "-packages" not in path
