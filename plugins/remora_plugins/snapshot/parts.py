"""Sections with several sources, of which any may be slow or down."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from remora.api import Agent, Partial, RemoraError
from remora_plugins.snapshot.settings import SnapshotSettings

# A part gives up early enough for the rest of its section to arrive in time.
_SHARE_OF_PATIENCE = 0.75


class Parts:
    def __init__(self, agent: Agent) -> None:
        self._seconds = agent.settings(SnapshotSettings).patience * _SHARE_OF_PATIENCE
        self._deadline = asyncio.get_running_loop().time() + self._seconds
        self.missing: dict[str, str] = {}
        self.stale: dict[str, str] = {}

    @contextlib.asynccontextmanager
    async def optional(self, part: str) -> AsyncIterator[None]:
        """Leave the block if it fails or takes too long, and note the part as missing."""
        try:
            async with asyncio.timeout_at(self._deadline):
                yield
        except TimeoutError:
            self.missing[part] = f"Its source did not answer within {self._seconds:.2g} s."
        except RemoraError as error:
            self.missing[part] = str(error)

    def around(self, value: object) -> Partial:
        return Partial(value, self.missing, self.stale)
