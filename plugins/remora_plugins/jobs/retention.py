"""Removing finished jobs: when their own policy says so, and past the node's limits."""

import asyncio
import contextlib

from remora.api import Agent, now_ms
from remora_plugins.jobs.local import LocalJobs
from remora_plugins.jobs.settings import JobSettings

_BETWEEN_ROUNDS_SECONDS = 0.2
_LONGEST_WAIT_SECONDS = 3600
_DUE_AT_ONCE = 20


class Retention:
    """Unfinished jobs and managed ones have no `expendable_since`, so nothing here sees them."""

    def __init__(self, agent: Agent, jobs: LocalJobs) -> None:
        self._journal = agent.journal
        self._settings = agent.settings(JobSettings)
        self._jobs = jobs

    async def enforce(self) -> None:
        while True:
            seen = self._jobs.sequence
            while uid := self._next_expired():
                await self._jobs.erase(uid)
            if self._journal.read("SELECT 1 FROM jobs WHERE delete_at <= ? LIMIT 1", now_ms()):
                sql = "DELETE FROM jobs WHERE delete_at <= ? AND NOT live"
                await self._journal.write((sql, [now_ms()]))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._seconds_until_due()):
                    await self._jobs.changed_after(seen)
                    await asyncio.sleep(_BETWEEN_ROUNDS_SECONDS)

    def _next_expired(self) -> str | None:
        read, settings = self._journal.read, self._settings
        due = "SELECT uid FROM jobs INDEXED BY jobs_by_delete_at WHERE delete_at <= ? AND live"
        for (uid,) in read(f"{due} LIMIT {_DUE_AT_ONCE}", now_ms()):
            if not self._jobs.is_being_read(uid):
                return str(uid)
        [(count, log_bytes)] = read("SELECT sum(expendable), sum(log_bytes) FROM job_totals")
        oldest = self._oldest()
        if oldest and (
            0 < settings.keep_count < count
            or 0 < settings.keep_log_size < log_bytes
            or 0 < settings.keep_for * 1000 <= now_ms() - oldest[1]
        ):
            return oldest[0]
        return None

    def _oldest(self) -> tuple[str, int] | None:
        rows = self._journal.read(
            "SELECT uid, expendable_since FROM jobs WHERE expendable_since IS NOT NULL "
            "ORDER BY expendable_since LIMIT 1"
        )
        return rows[0] if rows else None

    def _seconds_until_due(self) -> float:
        sql = "SELECT min(delete_at) FROM jobs WHERE delete_at IS NOT NULL"
        due = [time for (time,) in self._journal.read(sql) if time]
        if self._settings.keep_for and (oldest := self._oldest()):
            due.append(oldest[1] + self._settings.keep_for * 1000)
        wait = min([_LONGEST_WAIT_SECONDS, *((time - now_ms()) / 1000 for time in due)])
        return float(wait if wait > 0 else _BETWEEN_ROUNDS_SECONDS)
