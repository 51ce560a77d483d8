"""Registering in the store, and noticing when the store has lost what we put there."""

import asyncio
import contextlib
import signal
from collections.abc import Sequence

from msgspec.structs import replace

from remora.api import Agent, ConfigError, Unavailable, now_ms
from remora_plugins.cluster import records
from remora_plugins.cluster.identity import sole_use_of_id
from remora_plugins.cluster.own_node import OwnNode
from remora_plugins.cluster.peers import Peers
from remora_plugins.cluster.records import REFILL, Until, encode
from remora_plugins.cluster.settings import ClusterSettings

# Only an agent that has registered before can tell a replaced store from a new cluster's.
MIGRATIONS = ["CREATE TABLE cluster_registered (time INTEGER NOT NULL);"]

RETRY_SECONDS = 0.5
# A store that falls back to an old save or a lagging replica still has our key. Only a look at the
# publisher's cursor shows that.
_BEATS_PER_CHECK = 12
_USUAL_DELAY_MS = 2000


class Heartbeat:
    def __init__(self, agent: Agent, own: OwnNode, peers: Peers) -> None:
        self._agent = agent
        self._peers = peers
        self._own = own
        self._settings = agent.settings(ClusterSettings)
        self._key = records.agent_key(agent.id)
        self._registered_before = bool(agent.journal.read("SELECT 1 FROM cluster_registered"))
        self._sending = asyncio.Lock()
        self._sent = 0
        self._serving = False
        self._was_missing = False
        self._refill_until = 0
        self.registered = asyncio.Event()
        """Set while we are known to be the only agent with our id, and so may write as it."""
        self.registrations = 0
        """How often our key has been found missing, which means that we must publish again."""
        self.resync_needed = asyncio.Event()
        """Set when the store may no longer hold what we have published."""

    async def start(self) -> None:
        """Register now, if the store is there. Raises `ConfigError` if our id is in use."""
        if not await self.beat():
            self._agent.spawn(self.beat_when_possible())
        self._serving = True
        self._agent.supervise(self.keep_beating)

    async def keep_beating(self) -> None:
        while True:
            for _ in range(_BEATS_PER_CHECK):
                await asyncio.sleep(self._settings.heartbeat)
                await self.beat_when_possible()
            self.resync_needed.set()

    async def beat_when_possible(self) -> None:
        while not await self.beat():  # noqa: ASYNC110 - in an outage this sends nothing
            await asyncio.sleep(RETRY_SECONDS)

    async def beat(self) -> bool:
        try:
            if not self._agent.store_problem:
                await self._own.refresh()
            await self._send()
        except Unavailable:
            self.resync_needed.set()
            return False
        return True

    async def mark_stopped(self) -> None:
        stopped = replace(self._own.current(), state="unreachable")
        # Writing to a store that has lost our key would hide that loss from our next start.
        if await self._agent.store.get(self._key):
            await self._agent.store.put(self._key, encode(stopped))

    async def read_unless_refilling(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Read keys. If one is missing while a replaced store is being refilled, raise."""
        found = await self._agent.store.get_many([*keys, self._key, REFILL])
        if all(key in found for key in keys):
            return found
        async with self._sending:
            pass  # Wait for a beat that is under way, which may be registering us again.
        if self._key not in found or self._was_missing or not self.registered.is_set():
            await self._send()
        refill = records.read(found, REFILL, Until)
        if self._refilling(refill.time if refill else 0) or self._refilling(self._refill_until):
            raise Unavailable(
                "The store has just been replaced, and agents are still publishing their jobs."
            )
        return found

    async def prolong_refill(self) -> None:
        """Say that we are still publishing, if the store is being refilled."""
        if 0 < self._refill_until - now_ms() < self._settings.republish_ms / 2:
            self._refill_until = now_ms() + self._settings.republish_ms
            await self._agent.store.put(REFILL, encode(Until(time=self._refill_until)))

    def _refilling(self, until: int) -> bool:
        # The upper bound keeps one agent with a wrong clock from blocking the others for long.
        return 0 < until - now_ms() < 10 * self._settings.republish_ms

    async def _send(self) -> None:
        async with self._sending:
            pause_ms = now_ms() - self._sent
            if pause_ms > max(self._settings.republish_ms, _USUAL_DELAY_MS):
                await self._put_unless_id_is_taken()  # A copy may have started meanwhile.
            else:
                await self._put()
            if pause_ms > self._settings.silent_after_ms:
                self.resync_needed.set()  # Peers may have taken us for dead, and deleted a job.
            self._sent = now_ms()

    async def _put_unless_id_is_taken(self) -> None:
        self.registered.clear()
        try:
            async with sole_use_of_id(self._agent, self._peers, self._own.current()):
                await self._put()
        except ConfigError as error:
            if not self._serving:
                raise
            self._agent.report(f"This agent shuts down: {error}")
            signal.raise_signal(signal.SIGTERM)
            raise Unavailable("This agent is shutting down.") from None
        self.registered.set()

    async def _put(self) -> None:
        if await self._agent.store.put(self._key, encode(self._own.current())):
            self._was_missing = True
        if self._was_missing:
            await self._register()
            self._was_missing = False

    async def _register(self) -> None:
        store, forgotten = self._agent.store, records.forgotten_key(self._agent.id)
        self.registrations += 1
        self._own.ray_node.expect_change()
        self.resync_needed.set()
        if await store.get(forgotten):
            self._agent.log.warning("This agent had been forgotten; it registers again.")
            await store.delete(forgotten)
        elif self._registered_before:
            self._agent.log.warning("The store has been replaced; this agent publishes again.")
            # Only the first to notice starts the period, or each latecomer would start another.
            refill = Until(time=now_ms() + self._settings.republish_ms)
            await store.put(REFILL, encode(refill), overwrite=False)
            first = records.read(await store.get_many([REFILL]), REFILL, Until)
            self._refill_until = (first or refill).time
        else:
            self._registered_before = True
            with contextlib.suppress(Unavailable):
                await self._agent.journal.write(
                    ("INSERT INTO cluster_registered VALUES (?)", [now_ms()])
                )
