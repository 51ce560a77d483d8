"""Reads of which any may fail, while the others' answers are still worth having."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from remora.api import RemoraError, redact_urls

T = TypeVar("T")

_NODES_AT_ONCE = 32
_READ_SECONDS = 6.0
_ALL_SECONDS = 25.0


class BestEffortReader:
    def __init__(self, missing: list[str]) -> None:
        self.missing = missing
        self._deadline = asyncio.get_running_loop().time() + _ALL_SECONDS

    def note(self, *sentences: str) -> None:
        self.missing += (s for s in map(redact_urls, sentences) if s not in self.missing)

    async def ask(self, what: str, call: Awaitable[T], limit: float = _READ_SECONDS) -> T | None:
        """Return None after a failure, and note that `what` is missing."""
        limit = min(limit, self._deadline - asyncio.get_running_loop().time())
        try:
            async with asyncio.timeout(limit):
                return await call
        except RemoraError as error:
            self.note(f"Cannot read {what}: {error}")
        except TimeoutError:
            self.note(f"Cannot read {what}: no answer came in time.")
        return None

    async def ask_nodes(
        self, what: str, names: Mapping[str, str | None], read: Callable[[str], Awaitable[T]]
    ) -> dict[str, T]:
        """Return the answers by node id. A node's time limit starts with its turn."""
        turns = asyncio.Semaphore(_NODES_AT_ONCE)

        async def ask(id: str) -> tuple[str, T | None]:
            async with turns:
                return id, await self.ask(f"{what} on {names[id]!r}", read(id))

        answers = await asyncio.gather(*map(ask, names))
        return {id: answer for id, answer in answers if answer is not None}
