"""Building a `Partial`: a section with several sources, of which any may be slow or down."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from remora.api import Agent, Partial, RayCluster, RemoraError
from remora.api.provisional import home_cluster
from remora_plugins.snapshot.settings import SnapshotSettings
from remora_plugins.snapshot.single_flight import SingleFlight, too_slow

T = TypeVar("T")

# A part gives up early enough for the rest of its section to arrive in time.
_SHARE_OF_TIME_LIMIT = 0.9


class PartialBuilder:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._seconds = agent.settings(SnapshotSettings).patience * _SHARE_OF_TIME_LIMIT
        self.missing: dict[str, str] = {}
        self.stale: dict[str, str] = {}

    @contextlib.asynccontextmanager
    async def optional(self, part: str) -> AsyncIterator[None]:
        """Leave the block if it fails or takes too long, and note the part as missing."""
        try:
            async with asyncio.timeout(self._seconds):
                yield
        except TimeoutError:
            self.missing[part] = too_slow(self._seconds)
        except RemoraError as error:
            self.missing[part] = str(error)

    async def from_ray(self, part: str, read: Callable[[RayCluster], Awaitable[T]]) -> T | None:
        """Return None if there is no Ray cluster, or if the part is missing."""
        if home := home_cluster(self._agent):
            async with self.optional(part):
                return await read(home)
        return None

    async def latest(self, part: str, flight: SingleFlight[T]) -> T | None:
        """Work that times out keeps running, and its result goes to the next caller."""
        value, problem = await flight.get(self._seconds)
        if problem:
            (self.missing if value is None else self.stale)[part] = problem
        return value

    def around(self, value: object) -> Partial:
        return Partial(value, self.missing, self.stale)
