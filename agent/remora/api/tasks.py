"""Running coroutines side by side. asyncio is imported on use, because the CLI loads this too."""

import time
from collections.abc import AsyncIterator, Awaitable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

_SLICE_SECONDS = 0.002


async def first_of(*work: Awaitable[Any], seconds: float | None = None) -> int | None:
    """Wait until one ends, and cancel the others. Return its position, or raise its error.

    If none has ended after `seconds`, return None.
    """
    import asyncio

    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        first = next((task for task in tasks if task.done()), None)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    if first is None:
        return None
    first.result()
    return tasks.index(first)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield each item, and let other tasks run every few milliseconds of a long loop."""
    import asyncio

    pause_at = time.monotonic() + _SLICE_SECONDS
    for item in items:
        yield item
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + _SLICE_SECONDS
