"""Filling a cache entry once, however many jobs wait for it."""

import asyncio
import collections
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path

from msgspec.structs import replace

from remora.api import Agent, Step
from remora_plugins.runtime_env.cache import Cache
from remora_plugins.runtime_env.commands import BuildStep, holding

Fill = Callable[[Step], Awaitable[None]]
Listener = Callable[[str], None]

_REPLAYED_PIECES = 50


class _Build:
    task: asyncio.Task[Path]

    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self.recent_output: collections.deque[str] = collections.deque(maxlen=_REPLAYED_PIECES)

    def broadcast(self, text: str) -> None:
        self.recent_output.append(text)
        for listener in self.listeners:
            listener(text)


class Builds:
    def __init__(self, agent: Agent, cache: Cache) -> None:
        self._agent = agent
        self._cache = cache
        self._running: dict[str, _Build] = {}

    async def get(self, key: str, label: str, fill: Fill, owner: str, listener: Listener) -> Path:
        """Return the entry, held by `owner`. The last waiter to be cancelled ends its build."""
        found = await self._cache.use(key, owner)
        build = self._running.get(key)
        if build is None:
            if found:
                return found
            build = self._running[key] = _Build()
            build.task = asyncio.create_task(self._build(key, label, fill, owner, build.broadcast))
        for text in build.recent_output:
            listener(text)
        build.listeners.append(listener)
        try:
            return await asyncio.shield(build.task)
        finally:
            build.listeners.remove(listener)
            if self._running.get(key) is build and (build.task.done() or not build.listeners):
                del self._running[key]
                build.task.cancel()
                await asyncio.gather(build.task, return_exceptions=True)

    async def _build(self, key: str, label: str, fill: Fill, first: str, output: Listener) -> Path:
        # The job that began this may be stopped while others wait, so the build holds its inputs.
        owner = f"build-{uuid.uuid4().hex}"
        held = self._agent.holds.held(plugin=self._agent.plugin, owner=first)
        inputs = [replace(hold, owner=owner) for hold in held if hold.kind == "cache"]
        async with holding(self._agent, owner, inputs):
            async with self._cache.draft() as directory:
                await fill(BuildStep(self._agent, directory, output))
                await self._cache.commit(key, directory, label)
            return self._cache.find(key) or directory
