"""`remora.api.Agent`: the host as it is handed to one plugin."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import aiohttp
import pluggy

from remora import api
from remora.api import provisional
from remora.host.auth import read_only_token
from remora.host.contracts import wrong_result
from remora.host.plugin import Plugin

if TYPE_CHECKING:
    from remora.host.host import Host

T = TypeVar("T")
S = TypeVar("S", bound=api.Settings)

# Lets an error say why a service is missing, even if its plugin failed before offering it.
_USUAL_PROVIDERS: dict[object, str] = {
    api.Bridge: "bridge",
    api.Cluster: "cluster",
    api.Jobs: "jobs",
    api.Logs: "logs",
    provisional.Packages: "runtime_env",
    api.RayClusters: "gcs",
    provisional.Reservations: "resources",
}


class AgentView:
    def __init__(self, host: Host, plugin: Plugin) -> None:
        self._host = host
        self._plugin = plugin
        self.plugin = plugin.name
        self.log = plugin.log
        self.id = host.id
        self.node_name = host.node_name
        self.url = host.listener.url
        self.state_dir = host.state_dir
        self.ray_python = host.ray_python
        self.token = host.token
        self.read_only_token = host.token and read_only_token(host.token)
        self.config = host.settings
        self.journal = host.journal
        self.holds = host.holds
        self.trees = host.trees

    @property
    def store(self) -> api.Store:
        return self._host.store

    @property
    def store_problem(self) -> str | None:
        return self._host.store.problem

    @property
    def peers(self) -> aiohttp.ClientSession:
        return self._host.peers

    def settings(self, type: type[S]) -> S:
        if not isinstance(self._plugin.settings, type):
            raise TypeError(f"{type.__name__} is not what this plugin's settings_type returned")
        return self._plugin.settings

    def status(self) -> api.AgentStatus:
        return self._host.status()

    def routes(self) -> list[api.Route]:
        return [*self._host.own_routes, *(found.item for found in self.contributions("routes"))]

    def child_environment(self) -> dict[str, str]:
        return dict(self._host.child_environment)

    def provide(self, service: Callable[..., object], provider: object) -> None:
        holder, _ = self._host.services.get(service, (self._plugin, None))
        if holder is not self._plugin and holder.state == "running":
            raise api.PluginError(f"the plugin {holder.name!r} already provides {service.__name__}")
        self._host.services[service] = self._plugin, provider

    def find(self, service: Callable[..., T]) -> T | None:
        holder, provider = self._host.services.get(service, (None, None))
        return cast(T, provider) if holder and holder.state == "running" else None

    def require(self, service: Callable[..., T]) -> T:
        if (provider := self.find(service)) is not None:
            return provider
        usual = self._host.registry.plugins.get(_USUAL_PROVIDERS.get(service, ""))
        holder, _ = self._host.services.get(service, (usual, None))
        if holder and holder.state != "running":
            raise holder.unavailable()
        raise api.Unavailable(f"This needs the {service.__name__} service, which no plugin offers.")

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[None]:
        return self._plugin.spawn(work)

    def supervise(self, work: Callable[[], Awaitable[object]], every: float | None = None) -> None:
        self._plugin.supervise(work, every, self._host.started)

    def report(self, problem: str) -> None:
        self._plugin.report(problem)

    def watch(self, path: Path, changed: asyncio.Event) -> AbstractContextManager[None]:
        return self._host.watcher.watch(path, changed)

    def implementations(self, hook: str) -> list[provisional.Implementation]:
        return list(self._host.implementations(hook))

    def contributions(self, hook: str) -> list[provisional.Contribution]:
        return [
            Declared(plugin, self._host.views[name], item)
            for name, plugin in self._host.registry.plugins.items()
            for item in plugin.declared.get(hook, ())
        ]

    async def announce(self, event: api.JobEvent) -> None:
        await self._host.events.announce(event)


@dataclass(frozen=True)
class BoundHook:
    owner: Plugin
    agent: api.Agent
    hook: str
    implementation: pluggy.HookImpl

    @property
    def plugin(self) -> str:
        return self.owner.name

    def report(self, problem: str) -> None:
        self.owner.report(problem)

    def arguments(self, **given: Any) -> list[Any]:
        given["agent"] = self.agent
        return [given[name] for name in self.implementation.argnames]

    async def __call__(self, **arguments: Any) -> Any:
        result = await self.owner.call(
            self.hook,
            self.implementation.function,
            *self.arguments(**arguments),
            limit=self.agent.config.hook_timeout,
        )
        if problem := wrong_result(self.hook, result):
            raise self.owner.blame(problem)
        return result


@dataclass(frozen=True)
class Declared:
    owner: Plugin
    agent: api.Agent
    item: Any

    @property
    def plugin(self) -> str:
        return self.owner.name

    async def call(
        self, callback: Callable[..., Awaitable[T] | T], *arguments: Any, returns: Any = Any
    ) -> T:
        what = getattr(callback, "__name__", "a callback")
        limit = self.agent.config.hook_timeout
        result = await self.owner.call(what, callback, self.agent, *arguments, limit=limit)
        try:
            return cast(T, api.convert(result, returns, f"the result of {what}"))
        except api.BadRequest as error:
            raise self.owner.blame(str(error)) from None
