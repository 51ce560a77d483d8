"""Writing this agent's jobs to the store, behind the journal and in batches."""

import asyncio
import contextlib
from collections.abc import Sequence

from remora.api import Agent, Job, Jobs, Unavailable, now_ms
from remora.api.provisional import first_of
from remora_plugins.cluster import records
from remora_plugins.cluster.heartbeat import RETRY_SECONDS, Heartbeat
from remora_plugins.cluster.peers import each
from remora_plugins.cluster.records import Claim, Cursor, encode

_BATCH = 100
# Replies that arrive together cost less to read. This leaves Redis connections for other calls.
_WRITES_AT_ONCE = 12
# Within this pause a short job ends, and so is written once and not three times.
_BETWEEN_BATCHES_SECONDS = 0.2
# The journal keeps a tombstone for a day. After a pause of half that, the store may hold copies
# whose tombstones are gone.
_ORPHAN_CHECK_AFTER_MS = 12 * 3600 * 1000


class Publisher:
    def __init__(self, agent: Agent, heartbeat: Heartbeat) -> None:
        self._agent = agent
        self._store = agent.store
        self._heartbeat = heartbeat
        self._cursor_key = records.cursor_key(agent.id)
        self._published = 0
        self._highest = 0
        self._registrations = 0
        # Nobody else removes a live agent's claim, so this makes "read, then delete" safe.
        self._changing_claims = asyncio.Lock()
        self.arriving: set[str] = set()
        """The uids of jobs that may have their claim, and are not in the journal yet."""

    async def keep_publishing(self) -> None:
        jobs = self._agent.find(Jobs)
        self._highest = max(self._highest, jobs.sequence if jobs else 0)
        while jobs:
            self._heartbeat.resync_needed.clear()
            try:
                while not await self.publish_batch(jobs):
                    await self._heartbeat.prolong_refill()
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            await asyncio.sleep(_BETWEEN_BATCHES_SECONDS)
            await first_of(
                jobs.changed_after(self._published), self._heartbeat.resync_needed.wait()
            )

    async def publish_batch(self, jobs: Jobs) -> bool:
        """Publish the oldest changes that the store lacks. Return True if they were the last."""
        await self._heartbeat.registered.wait()
        after = await self._read_cursor(jobs)
        changes = await jobs.changes(after, _BATCH)
        self._published = after
        if changes:
            await self._publish(jobs, [job for _, job in changes])
            if await self._write_cursor(changes[-1][0]):
                # The store was reset during the batch, so publish everything again.
                await self._write_cursor(0)
                return False
        return len(changes) < _BATCH

    async def drop_stale_claim(self, jobs: Jobs, id: str) -> None:
        """Remove our claim to an id if we have no such job, as after a crash or a delete."""
        with contextlib.suppress(Unavailable):
            async with self._changing_claims:
                key = records.claim_key(id)
                claim = records.read(await self._store.get_many([key]), key, Claim)
                if claim and self._is_stale(jobs, claim):
                    await self._store.delete(key)

    async def _read_cursor(self, jobs: Jobs) -> int:
        registrations = self._heartbeat.registrations
        found = await self._heartbeat.read([self._cursor_key])
        cursor = records.read(found, self._cursor_key, Cursor)
        # A cursor that is ahead of the journal means that the journal is from a backup.
        if cursor is None or cursor.sequence > self._highest:
            await self._delete_orphaned_copies(jobs)
        elif registrations == self._registrations:
            if cursor.sequence < jobs.sequence and now_ms() - cursor.time > _ORPHAN_CHECK_AFTER_MS:
                await self._delete_orphaned_copies(jobs)
            return cursor.sequence
        await self._write_cursor(0)
        self._registrations = registrations
        return 0

    async def _write_cursor(self, sequence: int) -> bool:
        cursor = Cursor(sequence=sequence, time=now_ms())
        self._highest = max(self._highest, sequence)
        was_missing = await self._store.put(self._cursor_key, encode(cursor))
        self._published = sequence
        return was_missing

    async def _delete_orphaned_copies(self, jobs: Jobs) -> None:
        for key in await self._store.keys(records.copies_prefix(self._agent.id)):
            if jobs.by_uid(records.position_of(key)[1]) is None:
                await self._store.delete(key)
            await asyncio.sleep(0)

    async def _publish(self, jobs: Jobs, changed: Sequence[Job]) -> None:
        # An id may be here twice, deleted and used again. What counts is its live job.
        latest = {job.id: job for job in sorted(changed, key=self._is_ours)}
        async with self._changing_claims:
            claims = await self._store.get_many([records.claim_key(id) for id in latest])

            async def publish(job: Job) -> None:
                if latest[job.id] is job:
                    claim = records.read(claims, records.claim_key(job.id), Claim)
                    await self._publish_claim(jobs, job, claim)
                key = records.copy_key(self._agent.id, job.start_time, job.uid)
                if self._is_ours(job):
                    await self._store.put(key, encode(job))
                else:
                    await self._store.delete(key)

            await each(publish, changed, _WRITES_AT_ONCE)

    async def _publish_claim(self, jobs: Jobs, job: Job, claim: Claim | None) -> None:
        key, ours = records.claim_key(job.id), encode(Claim.of(job))
        stale = claim is not None and self._is_stale(jobs, claim)
        if not self._is_ours(job):
            if stale:
                await self._store.delete(key)
        elif claim is None:
            # The job's old owner may be publishing its claim at this very moment.
            lost = not await self._store.put(key, ours, overwrite=False)
            if lost and (claim := records.read(await self._store.get_many([key]), key, Claim)):
                await self._publish_claim(jobs, job, claim)
        elif stale or (claim.uid, claim.owner) == (job.uid, job.handed_from):
            await self._store.put(key, ours)
        elif claim.uid != job.uid and claim.owner != self._agent.id:
            self._agent.report(
                f"the id {job.id!r} was given to a job of another agent while this one was away; "
                "only this agent answers for its own job of that id"
            )

    def _is_ours(self, job: Job) -> bool:
        return job.owner == self._agent.id and not job.deleted

    def _is_stale(self, jobs: Jobs, claim: Claim) -> bool:
        """A claim to a job that we have handed over is not stale: its new owner rewrites it."""
        if claim.owner != self._agent.id or claim.uid in self.arriving:
            return False
        job = jobs.by_uid(claim.uid)
        return job is None or job.deleted
