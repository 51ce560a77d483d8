"""Collecting one section: once for all who wait, and never for longer than they will."""

import asyncio
import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import msgspec

from remora.api import Agent, Contribution, Partial, RemoraError, Section, redact_urls
from remora_plugins.snapshot.encoded import Encoded
from remora_plugins.snapshot.settings import SnapshotSettings

# The last value stands in for a source that fails, until it is too old to be worth its memory.
_KEPT_SECONDS = 300


@dataclass(frozen=True)
class Reading:
    """A section and its problems, by part. The empty key stands for the whole section."""

    encoded: Encoded
    missing: Mapping[str, str] = field(default_factory=dict)
    stale: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def lacking(reason: str) -> "Reading":
        return Reading(Encoded.of(b"null", 1, ()), missing={"": reason})


class Source:
    def __init__(self, agent: Agent, contribution: Contribution) -> None:
        self.section: Section = contribution.item
        self._agent = agent
        self._contribution = contribution
        self._settings = agent.settings(SnapshotSettings)
        self._turn = asyncio.Lock()
        self._next: asyncio.Task[None] | None = None
        self._last: Reading | None = None
        self._last_time = 0.0
        self._last_shortened: tuple[int, Encoded] | None = None
        self._failure: str | None = None
        self._expiry: asyncio.TimerHandle | None = None

    async def read(self, limit: int) -> Reading:
        # A collection that has begun may have missed what the caller did just before it asked.
        # So callers share the next one, and any number of them at once cost at most two.
        self._next = self._next or self._agent.spawn(self._collect_in_turn())
        patience = self._settings.patience
        done, _ = await asyncio.wait([self._next], timeout=patience)
        problem = self._failure if done else f"It was not ready within {patience:g} s."
        if self._last is None:
            return Reading.lacking(problem or "It could not be collected.")
        reading = replace(self._last, encoded=self._shortened(self._last.encoded, limit))
        if problem is None:
            return reading
        age = f"This is from {time.monotonic() - self._last_time:.0f} s ago."
        return replace(reading, stale={**reading.stale, "": f"{problem} {age}"})

    async def _collect_in_turn(self) -> None:
        async with self._turn:
            self._next = None
            began = time.monotonic()
            try:
                reading = await self._collect()
            except RemoraError as error:
                self._failure = redact_urls(str(error))
                return
            self._forget()
            self._last, self._last_time, self._failure = reading, began, None
            self._expiry = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._forget)

    async def _collect(self) -> Reading:
        # Encoded within the call, so that a value that is not JSON is blamed on its plugin.
        @functools.wraps(self.section.collect)
        async def collect_and_encode(agent: Agent) -> Reading:
            found = await self.section.collect(agent)
            partial = found if isinstance(found, Partial) else Partial(found)
            # Sorted, because the GCS gives its maps in a new order each time.
            json = msgspec.json.encode(partial.value, order="deterministic")
            encoded = Encoded.of(json, self._settings.max_items, self.section.timestamps)
            return Reading(encoded, _as_text(partial.missing), _as_text(partial.stale))

        return await self._contribution.call(collect_and_encode)

    def _shortened(self, whole: Encoded, limit: int) -> Encoded:
        if limit >= self._settings.max_items:
            return whole
        if self._last_shortened is None or self._last_shortened[0] != limit:
            self._last_shortened = limit, Encoded.of(whole.json, limit, self.section.timestamps)
        return self._last_shortened[1]

    def _forget(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._last = self._last_shortened = None


def _as_text(reasons: Mapping[str, str]) -> dict[str, str]:
    return {str(part): redact_urls(str(reason)) for part, reason in reasons.items()}
