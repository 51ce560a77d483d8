"""Running coroutines side by side. asyncio is imported on use, because the CLI loads this too."""

from collections.abc import Awaitable
from typing import Any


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
