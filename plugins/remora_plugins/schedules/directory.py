"""The store's list of every agent's schedules, which also keeps their names apart.

The journal is the truth, and the store has a summary that is written behind.
"""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from remora.api import Agent, Cluster, Conflict, Unavailable
from remora_plugins.schedules import records
from remora_plugins.schedules.views import Summary

_PREFIX = "schedule/"
_CHECK_SECONDS = 10.0
_BETWEEN_ROUNDS_SECONDS = 0.1


class Directory:
    def __init__(self, agent: Agent, summary_of: Callable[[str], Summary | None]) -> None:
        self._agent = agent
        self._summary_of = summary_of
        self._writing = asyncio.Lock()
        self._changed: set[str] = set()
        self._woken = asyncio.Event()

    def announce(self, name: str) -> None:
        if self._agent.store.shared:
            self._changed.add(name)
            self._woken.set()

    async def publish(self, name: str) -> str | None:
        """Bring the store in line with the journal. Return the node that has the name instead."""
        store = self._agent.store
        if not store.shared:
            return None
        async with self._writing:
            ours, stored = self._summary_of(name), await self._get(name)
            encoded = msgspec.json.encode(ours)
            if (
                ours
                and not stored
                and not await store.put(_PREFIX + name, encoded, overwrite=False)
            ):
                stored = await self._get(name)
            if stored and stored.agent != self._agent.id:
                return stored.node
            if stored and stored != ours:
                await (store.put(_PREFIX + name, encoded) if ours else store.delete(_PREFIX + name))
        return None

    async def keep_publishing(self) -> None:
        """Also put back what the store has lost. With no schedules, this only waits."""
        while self._agent.store.shared:
            self._woken.clear()
            with contextlib.suppress(Unavailable):
                await self._publish_changed()
            own = records.names(self._agent.journal)
            try:
                async with asyncio.timeout(_CHECK_SECONDS if own or self._changed else None):
                    await self._woken.wait()
                await asyncio.sleep(_BETWEEN_ROUNDS_SECONDS)
            except TimeoutError:
                with contextlib.suppress(Unavailable):
                    listed = await self._agent.store.get_many([_PREFIX + name for name in own])
                    self._changed |= {name for name in own if _PREFIX + name not in listed}

    async def elsewhere(self, name: str) -> Summary | None:
        found = await self._get(name) if self._agent.store.shared else None
        return found if found and found.agent != self._agent.id else None

    async def check_free(self, name: str) -> None:
        if found := await self.elsewhere(name):
            raise taken(name, found.node)

    async def others(self) -> list[Summary]:
        store = self._agent.store
        if not store.shared:
            return []
        stored = (await store.get_many(await store.keys(_PREFIX))).values()
        found = [each for each in map(_decode, stored) if each and each.agent != self._agent.id]
        nodes = await self._agent.require(Cluster).nodes() if found else []
        firing = {
            node.id
            for node in nodes
            for plugin in node.plugins
            if (node.state, plugin.name, plugin.state) == ("alive", self._agent.plugin, "running")
        }
        return [each if each.agent in firing else as_silent(each) for each in found]

    async def forget(self, name: str) -> None:
        """Remove the entry of a dead agent's schedule. It comes back if that agent does."""
        await self._agent.store.delete(_PREFIX + name)

    async def _publish_changed(self) -> None:
        while self._changed:
            name = self._changed.pop()
            try:
                rival = await self.publish(name)
            except Unavailable:
                self._changed.add(name)
                raise
            if rival and self._summary_of(name):
                self._agent.report(f"{rival!r} has a schedule {name!r} too; delete one of them")

    async def _get(self, name: str) -> Summary | None:
        stored = await self._agent.store.get(_PREFIX + name)
        found = _decode(stored) if stored else None
        if stored and not found:
            raise Conflict(f"The store's record of {name!r} is damaged, or of a newer release.")
        return found


def taken(name: str, node: str) -> Conflict:
    return Conflict(f"There is a schedule {name!r} on {node!r}; delete it, or replace it.")


def as_silent(summary: Summary) -> Summary:
    problem = f"It does not fire while its agent on {summary.node!r} is down."
    return replace(summary, message=problem)


def _decode(stored: bytes) -> Summary | None:
    try:
        return msgspec.json.decode(stored, type=Summary)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
