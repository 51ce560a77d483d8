"""The repository of jobs: every write of a record goes through its one transition function."""

import asyncio
import contextlib
import itertools
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
from aiosignal import Signal
from msgspec.structs import replace

from remora.api import Agent, DuplicateId, Hold, Job, JobEvent, JobStatus, Statement, now_ms
from remora.api.provisional import encodable
from remora_plugins.jobs.directories import Directories

EVENTS_KEPT = 10_000
EVENTS_KEPT_FOR_PLUGINS = 1_000_000
_EVENTS_BETWEEN_TRIMS = 100
# Long enough for the store and for peers to hear of a delete or a hand-over.
_DEPARTED_KEPT_MS = 24 * 3600 * 1000

_NEXT = {
    JobStatus.PENDING: set(JobStatus),
    JobStatus.RUNNING: set(JobStatus),  # Back to PENDING for a retry.
    JobStatus.SUCCEEDED: {JobStatus.SUCCEEDED},
    JobStatus.FAILED: {JobStatus.FAILED},
    JobStatus.STOPPED: {JobStatus.STOPPED},
}
_SEQUENCE = "(SELECT sequence FROM job_state)"
_INSERT_EVENT = f"INSERT INTO job_events VALUES ({_SEQUENCE} + ?, ?)"
_TRIM_EVENTS = f"""
    DELETE FROM job_events WHERE sequence <= (
        SELECT max(sequence - {EVENTS_KEPT_FOR_PLUGINS}, min(
            sequence - {EVENTS_KEPT},
            ifnull((SELECT min(sequence) FROM job_event_cursors), sequence)
        )) FROM job_state
    )
"""
_UPSERT = f"""
    INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, {_SEQUENCE}, ?9)
    ON CONFLICT (uid) DO UPDATE SET live = ?3, status = ?4, expendable_since = ?6,
        delete_at = ?7, log_bytes = ?8, sequence = excluded.sequence, record = ?9
"""

decode_job = msgspec.json.Decoder(Job).decode


class Repository:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._journal = agent.journal
        self._logs = agent.state_dir / "logs"
        self._logs.mkdir(exist_ok=True)
        self._changed = asyncio.Event()
        self._watchers: dict[str, Callable[[Job], None]] = {}
        self._events_written = itertools.count()
        self.directories = Directories(agent)
        self.on_event: Signal[()] = Signal(self)
        self.sequence: int = self._journal.read("SELECT sequence FROM job_state")[0][0]

    def log_path(self, job: Job) -> Path:
        return self._logs / f"{job.uid}.log"

    def get(self, id: str) -> Job | None:
        return self._first("id = ? AND live", id)

    def by_uid(self, uid: str) -> Job | None:
        return self._first("uid = ?", uid)

    def handed_over(self, id: str) -> Job | None:
        last = self._first("id = ? AND NOT live ORDER BY rowid DESC", id)
        return last if last and not last.deleted else None

    def handed_over_between(self, after: int, until: int) -> list[str]:
        changed = "SELECT uid FROM jobs INDEXED BY jobs_by_sequence WHERE sequence BETWEEN ? AND ?"
        rows = self._journal.read(
            f"{changed} AND NOT live AND status = 'PENDING'", after + 1, until
        )
        return [uid for (uid,) in rows]

    def unfinished(self) -> list[Job]:
        """Return the jobs that are not final, in their order of arrival."""
        sql = "SELECT rowid, record FROM jobs WHERE live AND status IN ('PENDING', 'RUNNING')"
        return [decode_job(record) for _, record in sorted(self._journal.read(sql))]

    async def ids_with_prefix(self, prefix: str) -> list[str]:
        sql = "SELECT id FROM jobs WHERE live AND id >= ?1 AND id < ?1 || char(0x10FFFF)"
        return [id for (id,) in await self._journal.scan(sql, prefix)]

    @contextlib.contextmanager
    def watching(self, uid: str, changed: Callable[[Job], None]) -> Iterator[None]:
        self._watchers[uid] = changed
        try:
            yield
        finally:
            del self._watchers[uid]

    def counts(self) -> dict[JobStatus, int]:
        rows = self._journal.read("SELECT status, jobs FROM job_totals")
        return {JobStatus(status): count for status, count in rows}

    async def changed_after(self, sequence: int) -> None:
        while self.sequence <= sequence:
            await self._changed.wait()

    async def changes(self, after: int, limit: int) -> list[tuple[int, Job]]:
        sql = "SELECT sequence, record FROM jobs WHERE sequence > ? ORDER BY sequence LIMIT ?"
        rows = await self._journal.scan(sql, after, limit)
        return [(sequence, decode_job(record)) for sequence, record in rows]

    def events(self, after: int, limit: int) -> list[JobEvent] | None:
        events = self.kept_events(after, limit)
        [(latest,)] = self._journal.read("SELECT sequence FROM job_state")
        return events if latest - EVENTS_KEPT <= after <= latest else None

    def kept_events(self, after: int, limit: int) -> list[JobEvent]:
        sql = "SELECT sequence, event FROM job_events WHERE sequence > ? ORDER BY sequence LIMIT ?"
        rows = self._journal.read(sql, after, limit)
        return [replace(msgspec.json.decode(e, type=JobEvent), sequence=n) for n, e in rows]

    async def transition(
        self,
        old: Job | None,
        new: Job,
        *,
        via: Job | None = None,
        take: Sequence[Hold] = (),
        moved: Sequence[Hold] = (),
        along_with: Sequence[Statement] = (),
    ) -> Job:
        """Record `new`, release what the job no longer needs, and announce it.

        `via` is a state between the two, which is announced but not recorded.
        The caller must be the only one who is changing this job, and must not be cancelled.
        """
        if old and (not self._is_live(old) or new.status not in _NEXT[old.status]):
            raise ValueError(f"job {old.uid} cannot go from {old.status} to {new.status}")
        passed = [replace(via, revision=via.revision + 1)] if via else []
        new = encodable(replace(new, revision=new.revision + len(passed) + 1))
        event = _event(via or old, new)
        live = self._is_live(new)
        for_collector = (
            self.directories.note(new, live=live) if new.status.final or not live else []
        )
        events = [*(_event(old, job) for job in passed), event]
        statements = [*self._advance_sequence(events), *self._statements(old, new)]
        statements += [*for_collector, *along_with]
        try:
            if owners := self._owners_to_release(old, new):
                await self._agent.holds.release(owners, *statements, moved=moved)
            else:
                await self._agent.holds.take(take, *statements)
        except sqlite3.IntegrityError:
            raise DuplicateId(new.id) from None

        self.sequence += len(events)  # As the transaction has done. Nothing else moves it.
        self._changed.set()
        self._changed = asyncio.Event()
        if for_collector:
            self.directories.noted.set()
        if watcher := self._watchers.get(new.uid):
            for job in (*passed, new):
                watcher(job)
        if event:
            await self.on_event.send()
        return new

    def _first(self, where: str, value: str) -> Job | None:
        rows = self._journal.read(f"SELECT record FROM jobs WHERE {where} LIMIT 1", value)
        return decode_job(rows[0][0]) if rows else None

    def _is_live(self, job: Job) -> bool:
        return job.owner == self._agent.id and not job.deleted

    def _owners_to_release(self, old: Job | None, new: Job) -> list[str]:
        if old is None or old.status.final:
            return []
        if new.status.final or not self._is_live(new):
            return [old.attempt_key, old.uid]
        refused = old.handing_to and not new.handing_to
        return [old.attempt_key] if refused or new.attempt != old.attempt else []

    def _advance_sequence(self, events: Sequence[JobEvent | None]) -> Iterator[Statement]:
        """Each change takes a number, whether or not it has an event."""
        for step, event in enumerate(events, start=1):
            if event:
                yield _INSERT_EVENT, (step, msgspec.json.encode(event))
                if next(self._events_written) % _EVENTS_BETWEEN_TRIMS == 0:
                    yield _TRIM_EVENTS, ()
        yield "UPDATE job_state SET sequence = sequence + ?", [len(events)]

    def _statements(self, old: Job | None, new: Job) -> Iterator[Statement]:
        live = self._is_live(new)
        expendable_since = new.end_time if live and not new.managed_by else None
        delete_at = None if live else now_ms() + _DEPARTED_KEPT_MS
        if expendable_since and new.policy.delete_after_seconds is not None:
            delete_at = expendable_since + int(new.policy.delete_after_seconds * 1000)
        log_bytes = self._log_bytes_on_disk(new) if expendable_since else 0

        indexed = (live, new.status.value, new.start_time, expendable_since, delete_at, log_bytes)
        yield _UPSERT, (new.uid, new.id, *indexed, msgspec.json.encode(new))
        if old is None:
            for pair in (new.metadata or {}).items():
                sql = "INSERT INTO job_metadata VALUES (?, ?, ?, ?)"
                yield sql, (*pair, new.start_time, new.uid)
        elif not live:
            for pair in (old.metadata or {}).items():
                sql = "DELETE FROM job_metadata WHERE (key, value, start_time, uid) = (?, ?, ?, ?)"
                yield sql, (*pair, old.start_time, old.uid)

    def _log_bytes_on_disk(self, job: Job) -> int:
        try:
            log = os.stat(f"{self._logs}/{job.uid}.log")
        except FileNotFoundError:
            return 0
        return min(log.st_size, log.st_blocks * 512)


def _event(old: Job | None, new: Job) -> JobEvent | None:
    if old is None and new.handed_from:
        return None  # The agent that it came from has announced it.
    if old and (old.status, old.attempt, old.deleted) == (new.status, new.attempt, new.deleted):
        return None
    return JobEvent(
        sequence=0,
        time=now_ms(),
        id=new.id,
        uid=new.uid,
        revision=new.revision,
        node=new.node,
        status=new.status,
        attempt=new.attempt,
        message=new.message,
        error_type=new.error_type,
        exit_code=new.exit_code,
        metadata=(old or new).metadata,
        deleted=new.deleted,
    )
