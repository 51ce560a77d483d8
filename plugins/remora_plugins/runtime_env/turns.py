"""One at a time, by name."""

import asyncio
import weakref


class Turn(asyncio.Lock):
    last_done = 0.0
    """When a holder last did the work, which those who were waiting then need not repeat."""


class Turns:
    def __init__(self) -> None:
        self._turns = weakref.WeakValueDictionary[str, Turn]()

    def take(self, name: str) -> Turn:
        return self._turns.setdefault(name, Turn())
