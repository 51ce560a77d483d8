"""The host: it brings the mechanisms and the plugins up in order, and down in reverse."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from functools import partial

import aiohttp

import remora
from remora import api
from remora.discovery import describe
from remora.host import holds
from remora.host.auth import Gate
from remora.host.config import Config
from remora.host.environment import child_environment, find_ray_python
from remora.host.errors import StartupError
from remora.host.events import Events
from remora.host.journal import SqliteJournal
from remora.host.lifetime import Lifetime
from remora.host.listener import Listener, peer_tls
from remora.host.log import never_log
from remora.host.plugin import Plugin
from remora.host.registry import Registry
from remora.host.routes import answer_with, own_routes
from remora.host.server import Server
from remora.host.state_dir import StateDir, state_dir_path
from remora.host.store import GuardedStore
from remora.host.strays import blame_strays
from remora.host.token import choose_token
from remora.host.trees import ShimTrees
from remora.host.view import AgentView, BoundHook
from remora.host.watcher import Watcher


class Host:
    store: GuardedStore

    def __init__(self, config: Config, stack: contextlib.AsyncExitStack) -> None:
        """Take what the agent needs. The steps that are likeliest to be refused come first."""
        self._stack = stack
        self.settings = config.agent
        self.start_time = api.now_ms()
        self.node_name = self.settings.node_name or socket.gethostname()
        self.ray_python = find_ray_python(self.settings)
        self.own_routes = list(own_routes)
        self.registry = Registry(config, self.own_routes)

        state = stack.enter_context(contextlib.closing(StateDir(state_dir_path(self.settings))))
        self.state_dir = state.path
        self.listener = Listener(self.settings)
        stack.callback(self.listener.socket.close)
        self.token = choose_token(self.settings)
        never_log([self.token])

        self.journal = SqliteJournal(state.path / "journal.sqlite", must_exist=state.used_before)
        stack.callback(self.journal.close)
        self.id = state.agent_id()
        self.child_environment = child_environment(
            self.settings, state.path, self.ray_python, self.token
        )
        self.watcher = stack.enter_context(contextlib.closing(Watcher()))
        self.trees = ShimTrees(state.path / "trees", self.watcher)
        stack.push_async_callback(self.trees.close)
        self.holds = holds.JournalHolds(self.journal, self._give_back)
        self.peers = self._peer_session()
        stack.push_async_callback(self.peers.close)

        self._lifespans: list[Lifetime] = []
        self.events = Events()
        self.started = asyncio.Event()
        self.services: dict[object, tuple[Plugin, object]] = {}
        self.views = {name: AgentView(self, p) for name, p in self.registry.plugins.items()}

    async def start(self) -> None:
        """Return once jobs are recovered and requests are being served."""
        blame_strays(self.registry.plugins.values())
        await self.trees.open()
        await self.open_store()
        self._stack.push_async_callback(self._stop_plugins)
        for handler in self.implementations("job_changed"):
            self.events.subscribe(handler.owner, handler, self.started)
        self.events.freeze()
        await self._run_phase("lifespan", self._enter_lifespan)
        await self._run_phase("recover", lambda recover: recover())
        for name in self.settings.required_plugins:
            if self.registry.plugins[name].state != "running":
                status = self.registry.plugins[name].status()
                cause = status.last_error or "it is switched off"
                raise StartupError(f"the required plugin {name!r} is not running: {cause}")
        self.started.set()
        self.holds.start()
        await self._serve()

    def implementations(self, hook: str) -> list[BoundHook]:
        return [
            BoundHook(plugin, self.views[plugin.name], hook, implementation)
            for plugin, implementation in self.registry.implementations(hook)
        ]

    def status(self) -> api.AgentStatus:
        return api.AgentStatus(
            id=self.id,
            node_name=self.node_name,
            url=self.listener.url,
            version=remora.__version__,
            pid=os.getpid(),
            start_time=self.start_time,
            auth=self.settings.auth,
            state_dir=str(self.state_dir),
            ray_python=str(self.ray_python),
            store=api.StoreStatus(
                kind=self.store.kind, address=self.store.address, problem=self.store.problem
            ),
            journal_problem=self.journal.problem,
            plugins=[plugin.status() for plugin in self.registry.plugins.values()],
        )

    def _peer_session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=peer_tls(self.settings)),
            headers={"Authorization": f"Bearer {self.token}"} if self.settings.auth else {},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=5),
        )

    def _migrate(self) -> None:
        self.journal.migrate("remora.holds", holds.MIGRATIONS)
        for plugin in self.registry.plugins.values():
            try:
                if plugin.state == "running":
                    self.journal.migrate(plugin.name, plugin.declared.get("journal_migrations", ()))
            except api.RemoraError:
                raise
            except Exception as error:
                plugin.fail(f"its migration failed: {describe(error)}", error)

    async def open_store(self) -> None:
        """This starts no plugin and writes nothing to a shared store."""
        self._migrate()
        address = self.settings.gcs_address or None
        for opener in self.implementations("open_store"):
            if (opening := await opener(address=address)) is not None:
                lifetime = Lifetime(opener.owner, "open_store", opening)
                self._stack.push_async_callback(lifetime.leave, self.settings.hook_timeout)
                store = await lifetime.enter(self.settings.hook_timeout)
                if not all(hasattr(store, name) for name in ("kind", "shared", "blobs", "ping")):
                    found = type(store).__name__
                    raise opener.owner.blame(f"open_store gave type {found}, not a Store")
                self.store = GuardedStore(store, address, self.settings.store_timeout)
                return await self.store.probe()
        if address is None:
            raise api.ConfigError("there is no store: enable [embedded], or give --gcs-address.")
        raise api.ConfigError(
            f"no running plugin has a store for the gcs_address {api.redact_urls(address)!r}; "
            "it should be HOST:PORT for Ray, or redis://HOST:PORT/DB."
        )

    async def _run_phase(self, hook: str, run: Callable[[BoundHook], Awaitable[object]]) -> None:
        async def run_or_fail(bound: BoundHook) -> None:
            try:
                await run(bound)
            except api.ConfigError as error:
                raise api.ConfigError(f"[{bound.plugin}] {error}") from None
            except api.RemoraError as error:
                cause = str(error).removeprefix(f"In the plugin {bound.plugin!r}, ")
                bound.owner.fail(f"it did not start: {cause}")
                await self._tear_down([bound.owner])

        running = map(run_or_fail, self.implementations(hook))
        for outcome in await asyncio.gather(*running, return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def _enter_lifespan(self, bound: BoundHook) -> None:
        function: Callable[..., AsyncIterator[None]] = bound.implementation.function  # type: ignore[assignment]
        context = contextlib.asynccontextmanager(function)(*bound.arguments())
        self._lifespans.append(lifetime := Lifetime(bound.owner, "lifespan", context))
        await lifetime.enter(getattr(function, "remora_time_limit", self.settings.hook_timeout))

    async def _serve(self) -> None:
        server = Server(Gate(self.token if self.settings.auth else None, self.listener.hosts))
        itself = Plugin("agent", None, None)
        served = [(itself, AgentView(self, itself), route) for route in self.own_routes]
        for name, plugin in self.registry.plugins.items():
            served += [(plugin, self.views[name], r) for r in plugin.declared.get("routes", ())]
        for plugin, agent, route in served:
            server.add(route, partial(answer_with, plugin, agent, route))
        self._stack.push_async_callback(server.close)
        await server.start(self.listener)

    async def _give_back(self, hold: api.Hold) -> None:
        for release in self.implementations("release_hold"):
            if release.plugin == hold.plugin:
                await release(hold=hold)
                return
        raise api.Unavailable(f"The plugin {hold.plugin!r} is not running.")

    async def _stop_plugins(self) -> None:
        await self._tear_down(self.registry.plugins.values(), self.holds.close())

    async def _tear_down(self, plugins: Collection[Plugin], *along_with: Awaitable[None]) -> None:
        # All tasks first, so that none sees a service that it uses being torn down.
        await asyncio.gather(*along_with, *(plugin.cancel_tasks() for plugin in plugins))
        for lifetime in reversed(self._lifespans):
            if lifetime.plugin in plugins:
                await lifetime.leave(self.settings.hook_timeout)
