"""Waiting on a condition, never for a fixed time."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any


async def eventually(condition: Callable[[], Any], timeout: float = 60) -> Any:
    """Call `condition`, which may be async, until it returns something true, and return that."""
    give_up = time.monotonic() + timeout
    pause = 0.005
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        if time.monotonic() > give_up:
            raise AssertionError(f"still {result!r} after {timeout:g} s")
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.2)
