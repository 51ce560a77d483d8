"""All nodes' events in the one order that this agent gives them out in, kept in its journal.

So an event id is one number, however many nodes there are. How far each node has been read is
written with its events, and after a pause or a restart the reading goes on from there.
"""

import asyncio
from collections.abc import Sequence
from typing import Annotated

import msgspec

from remora.api import Agent, JobEvent, Settings, Statement

MIGRATIONS = [
    """
    CREATE TABLE event_history (
        number INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        uid TEXT,
        revision INTEGER,
        data BLOB NOT NULL
    );
    CREATE INDEX event_history_by_job ON event_history (uid, revision);
    CREATE TABLE event_sources (
        id TEXT PRIMARY KEY, name TEXT NOT NULL, url TEXT NOT NULL, position INTEGER NOT NULL
    );
    """
]

# Skips a duplicate, and an event that is older than one that its job has already.
_ADD_IF_NEWER = """
    INSERT INTO event_history SELECT NULL, 'job', ?1, ?2, ?3
    WHERE NOT EXISTS (SELECT 1 FROM event_history WHERE uid = ?1 AND revision >= ?2)
"""
_ADD_RESET = "INSERT INTO event_history (kind, data) VALUES ('reset', ?)"
_TRIM = "DELETE FROM event_history WHERE number <= (SELECT max(number) FROM event_history) - ?"


class EventSettings(Settings, frozen=True):
    keep_count: Annotated[int, msgspec.Meta(ge=1, le=2**31)] = 10_000


class Source(msgspec.Struct):
    """An agent, and how far its events have been read. None stands for "from now on"."""

    id: str
    name: str
    url: str
    position: int | None


class History:
    def __init__(self, agent: Agent) -> None:
        self._journal = agent.journal
        self._kept = agent.settings(EventSettings).keep_count
        self.changed = asyncio.Event()
        """Set once, and replaced, at each change."""

    @property
    def latest(self) -> int:
        return int(self._journal.read("SELECT max(number) FROM event_history")[0][0] or 0)

    def after(self, number: int, limit: int) -> list[tuple[int, str, bytes]] | None:
        """Return each later event's number, kind and JSON, or None if some are no longer kept."""
        sql = "SELECT number, kind, data FROM event_history WHERE number > ? ORDER BY 1 LIMIT ?"
        rows = self._journal.read(sql, number, limit)
        whole = rows[0][0] == number + 1 if rows else number <= self.latest
        return rows if whole else None

    def sources(self) -> list[Source]:
        return [Source(*row) for row in self._journal.read("SELECT * FROM event_sources")]

    async def add(
        self, source: Source, position: int, events: Sequence[JobEvent], lost: str | None = None
    ) -> None:
        remember = "INSERT OR REPLACE INTO event_sources VALUES (?, ?, ?, ?)"
        await self._write(
            (remember, (source.id, source.name, source.url, position)),
            *([_reset(lost)] if lost else []),
            *((_ADD_IF_NEWER, (e.uid, e.revision, msgspec.json.encode(e))) for e in events),
        )

    async def forget(self, source: Source, reason: str) -> None:
        await self._write(("DELETE FROM event_sources WHERE id = ?", [source.id]), _reset(reason))

    def wake_readers(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    async def _write(self, *statements: Statement) -> None:
        await self._journal.write(*statements, (_TRIM, [self._kept]))
        self.wake_readers()


def _reset(reason: str) -> Statement:
    return _ADD_RESET, [msgspec.json.encode({"reason": reason})]
