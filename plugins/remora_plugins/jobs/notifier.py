"""Calling each plugin's `job_changed` with the journal's events, at least once and in order.

A plugin's cursor is saved at most once a second, apart from any job's write. So a job waits for
no more syncs, and a crash repeats at most that second's events.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator

from remora.api import Agent, DiskFull, JobEvent, PluginError, RemoraError, Unavailable
from remora.api.provisional import Exhausted, Implementation
from remora_plugins.jobs.repository import EVENTS_KEPT_FOR_PLUGINS, Repository

_BATCH = 20
# On a busy agent, events cost less when they are read and delivered several at a time.
_BETWEEN_ROUNDS_SECONDS = 0.05
_PAUSE_SECONDS = 1.0


class Notifier:
    def __init__(self, agent: Agent, repository: Repository) -> None:
        self._agent = agent
        self._repository = repository
        self._saved: dict[str, int] = dict(agent.journal.read("SELECT * FROM job_event_cursors"))
        self._advanced = asyncio.Event()
        # A failed plugin catches up once it is mended. One that is off or gone starts afresh.
        failed = {plugin.name for plugin in agent.status().plugins if plugin.state == "failed"}
        self._cursors = {name: self._saved[name] for name in failed & self._saved.keys()}
        for hook in agent.implementations("job_changed"):
            self._cursors[hook.plugin] = self._saved.get(hook.plugin, repository.sequence)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        hooks = self._agent.implementations("job_changed")
        for plugin in {hook.plugin for hook in hooks}:
            self._subscribe(plugin)
        self._repository.on_event.freeze()
        self._agent.supervise(self._keep_saving)
        await self._save()
        yield
        await self._save()

    def _subscribe(self, plugin: str) -> None:
        new_event = asyncio.Event()

        async def wake() -> None:
            new_event.set()

        self._repository.on_event.append(wake)
        self._agent.supervise(functools.partial(self._deliver_all, plugin, new_event))

    async def _deliver_all(self, plugin: str, new_event: asyncio.Event) -> None:
        while True:
            new_event.clear()
            behind = self._repository.sequence - self._cursors[plugin]
            events = self._repository.kept_events(self._cursors[plugin], _BATCH)
            for event in events:
                if not (hooks := self._hooks_of(plugin)):
                    return
                for hook in hooks:
                    if behind > EVENTS_KEPT_FOR_PLUGINS:
                        hook.report("job_changed is so far behind that it has missed events")
                    await self._deliver(hook, event)
                self._cursors[plugin] = event.sequence
                self._advanced.set()
                await asyncio.sleep(0)  # A plain hook never yields, and a backlog can be long.
            if len(events) < _BATCH:
                await asyncio.sleep(_BETWEEN_ROUNDS_SECONDS)
                await new_event.wait()

    def _hooks_of(self, plugin: str) -> list[Implementation]:
        """Return none if the plugin has failed. It may implement a hook under several names."""
        return [h for h in self._agent.implementations("job_changed") if h.plugin == plugin]

    async def _deliver(self, hook: Implementation, event: JobEvent) -> None:
        while True:
            try:
                await hook(event=event)
            except (DiskFull, Exhausted):
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            except PluginError:
                pass  # The host has reported it.
            except RemoraError as error:
                hook.report(f"job_changed failed: {error}")
            return

    async def _keep_saving(self) -> None:
        while True:
            await self._advanced.wait()
            await asyncio.sleep(_PAUSE_SECONDS)
            self._advanced.clear()
            await self._save()

    async def _save(self) -> None:
        cursors = dict(self._cursors)
        try:
            if cursors != self._saved:
                await self._agent.journal.write(
                    ("DELETE FROM job_event_cursors", ()),
                    *(("INSERT INTO job_event_cursors VALUES (?, ?)", r) for r in cursors.items()),
                )
                self._saved = cursors
        except Unavailable:
            self._advanced.set()
