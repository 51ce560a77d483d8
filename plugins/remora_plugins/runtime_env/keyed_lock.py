"""One lock for each key, which exists only while it is in use."""

import asyncio
import weakref


class Lock(asyncio.Lock):
    last_done = 0.0
    """When a holder last finished the work, so that earlier waiters can skip it."""


class KeyedLock:
    def __init__(self) -> None:
        self._locks = weakref.WeakValueDictionary[str, Lock]()

    def get(self, name: str) -> Lock:
        return self._locks.setdefault(name, Lock())
