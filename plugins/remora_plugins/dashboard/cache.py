"""Sharing reads: an open page asks several routes for the same things every four seconds."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


class Cache:
    """Holds each result, or error, for some seconds after it came, and then nothing."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._reads: dict[str, asyncio.Task[Any]] = {}

    async def get(self, key: str, read: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key not in self._reads:
            self._reads[key] = asyncio.create_task(read())
            self._reads[key].add_done_callback(partial(self._expire_later, key))
        result: T = await asyncio.shield(self._reads[key])
        return result

    def _expire_later(self, key: str, read: asyncio.Task[Any]) -> None:
        if not read.cancelled():
            read.exception()  # Or asyncio would log it, if every caller has left.
        read.get_loop().call_later(self._seconds, self._reads.pop, key)
