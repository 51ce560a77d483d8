"""Holds, and the reconciler that gives back whatever has been released."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import astuple

from remora.api import Hold, Journal, RemoraError, Statement

MIGRATIONS = [
    """
    CREATE TABLE holds (
        plugin TEXT, owner TEXT, kind TEXT, key TEXT, released INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (owner, plugin, kind, key)
    ) WITHOUT ROWID;
    """
]
_SELECT = "SELECT plugin, owner, kind, key FROM holds"
_THIS_HOLD = "plugin = ? AND owner = ? AND kind = ? AND key = ?"
_AT_ONCE_PER_PLUGIN = 8
_ROUND_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 15.0


class JournalHolds:
    def __init__(self, journal: Journal, release_hold: Callable[[Hold], Awaitable[None]]) -> None:
        self._journal = journal
        self._release_hold = release_hold
        self._releasing: dict[Hold, asyncio.Task[None]] = {}
        self._limits: dict[str, asyncio.Semaphore] = {}
        self._started = asyncio.Event()

    def start(self) -> None:
        """Begin to reconcile, with whatever the last run did not get to."""
        self._reconcile(self._journal.read(f"{_SELECT} WHERE released"))
        self._started.set()

    async def close(self) -> None:
        tasks = list(self._releasing.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def take(self, holds: Sequence[Hold], *along_with: Statement) -> None:
        for hold in holds:
            # Otherwise a release that is under way would undo what is taken next.
            if earlier := self._releasing.get(hold):
                await asyncio.shield(earlier)
        insert = "REPLACE INTO holds (plugin, owner, kind, key) VALUES (?, ?, ?, ?)"
        await self._journal.write(*((insert, astuple(hold)) for hold in holds), *along_with)

    async def release(
        self, owners: Sequence[str], *along_with: Statement, moved: Sequence[Hold] = ()
    ) -> None:
        async def write_and_reconcile() -> None:
            theirs = f"owner IN ({', '.join('?' * len(owners))})"
            await self._journal.write(
                *((f"DELETE FROM holds WHERE {_THIS_HOLD}", astuple(hold)) for hold in moved),
                (f"UPDATE holds SET released = 1 WHERE {theirs}", owners),
                *along_with,
            )
            self._reconcile(self._journal.read(f"{_SELECT} WHERE {theirs} AND released", *owners))

        await asyncio.shield(write_and_reconcile())

    def held(
        self, *, plugin: str | None = None, owner: str | None = None, key: str | None = None
    ) -> list[Hold]:
        given = {"plugin": plugin, "owner": owner, "key": key}
        wanted = {column: value for column, value in given.items() if value is not None}
        where = "".join(f" AND {column} = ?" for column in wanted)
        rows = self._journal.read(f"{_SELECT} WHERE NOT released{where}", *wanted.values())
        return [Hold(*row) for row in rows]

    def releasing(self, owner: str) -> list[Hold]:
        rows = self._journal.read(f"{_SELECT} WHERE owner = ? AND released", owner)
        return [Hold(*row) for row in rows]

    def _reconcile(self, rows: Sequence[Sequence[str]]) -> None:
        for hold in (Hold(*row) for row in rows):
            if hold not in self._releasing:
                self._releasing[hold] = asyncio.create_task(self._release_until_gone(hold))

    async def _release_until_gone(self, hold: Hold) -> None:
        await self._started.wait()
        limit = self._limits.setdefault(hold.plugin, asyncio.Semaphore(_AT_ONCE_PER_PLUGIN))
        forget = (f"DELETE FROM holds WHERE {_THIS_HOLD} AND released", astuple(hold))
        # Wait for the next round: the job's followers are answered first, and the holds of one
        # round are deleted in one sync.
        await asyncio.sleep(_ROUND_SECONDS - time.monotonic() % _ROUND_SECONDS)
        pause = 0.25
        while True:
            # The dispatcher has already reported whatever went wrong.
            with contextlib.suppress(RemoraError):
                async with limit:
                    await self._release_hold(hold)
                await self._journal.write(forget)
                del self._releasing[hold]
                return
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_RETRY_SECONDS)
