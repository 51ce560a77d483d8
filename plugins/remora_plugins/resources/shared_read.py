"""One reading of the cluster, shared by all the jobs that wait at the same time."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class SharedRead(Generic[T]):
    def __init__(self, read: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._read = read
        self._reading: asyncio.Task[T] | None = None
        self._started = -math.inf

    async def now(self) -> T:
        return await self.since(time.monotonic())

    async def since(self, moment: float) -> T:
        """Return a reading that began after `moment`, a value of `time.monotonic()`."""
        if self._reading is None or self._started < moment:
            self._started = time.monotonic()
            self._reading = asyncio.create_task(self._read())
            # Retrieve the error, because every waiter may have been cancelled by then.
            self._reading.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._reading)
