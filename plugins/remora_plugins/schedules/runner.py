"""Firing one schedule. Each step starts from the journal, so a restart is no special case.

A run is stored in the transaction that moves `handled_until` past its time, so no time fires twice.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable

from msgspec.structs import replace

from remora.api import Agent, Conflict, NotFound, RemoraError, Unavailable, Workload, now_ms
from remora_plugins.schedules.cron import Cron
from remora_plugins.schedules.records import Record, Rows, Run

# Timers do not follow the wall clock, which may jump, and they stand still in a suspend.
_LONGEST_SLEEP_SECONDS = 10.0
_RETRY_SECONDS = 2.0
_REPLACE_SECONDS = 5.0
_MOST_COUNTED = 1000
_LONGEST_MESSAGE = 300
_MISSED = "The agent was not running, or its clock jumped."


class Overlap(Conflict):
    """An earlier run is in the way."""


class Runner:
    def __init__(
        self,
        agent: Agent,
        rows: Rows,
        workload_of: Callable[[str], Workload],
        announce: Callable[[str], None],
    ) -> None:
        self._agent = agent
        self._rows = rows
        self._workload_of = workload_of
        self._announce = announce
        self._woken = asyncio.Event()
        self._followers: dict[str, asyncio.Task[None]] = {}
        self.lock = asyncio.Lock()
        """Held while a run is started, and while the schedule is changed."""
        self.obstacle: str | None = None
        """Why the time that is due has not fired. It becomes the reason if that is skipped."""

    def wake(self) -> None:
        self._woken.set()
        self._announce(self._rows.name)

    async def drive(self) -> None:
        """Return once the schedule is deleted."""
        while True:
            self._woken.clear()
            async with self.lock:
                if (record := self._rows.record()) is None:
                    break
                seconds = await self._step_or_explain(record)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._woken.wait()
        for follower in self._followers.values():
            follower.cancel()

    async def run_now(self, record: Record) -> Run:
        """The caller holds the lock."""
        id = f"{self._rows.name}-manual-{secrets.token_hex(3)}"
        run = Run(time=now_ms(), status="STARTED", id=id, manual=True)
        await self._start(record, run)
        return run

    async def _step_or_explain(self, record: Record) -> float | None:
        """Return the seconds until the next step is due."""
        try:
            self._follow_active(record)
            return None if record.paused else await self._step(record)
        except RemoraError as error:
            self._explain(str(error))
        except Exception as error:
            self._agent.report(f"the schedule {self._rows.name!r} met an error: {error!r}")
            self._explain("The agent met an error of its own; see its log.")
            return _LONGEST_SLEEP_SECONDS
        return _RETRY_SECONDS

    async def _step(self, record: Record) -> float | None:
        cron, now = Cron(record.spec.cron, record.spec.timezone), now_ms()
        first = cron.next_after(self._rows.handled_until())
        if first is None or first > now:
            self._explain(None)
            return first and min((first - now) / 1000, _LONGEST_SLEEP_SECONDS)
        # As in Kubernetes, of several times that are due only the latest may still start.
        due = cron.latest(first, now)
        if first < due:
            await self._skip(cron, first, cron.latest(first, due - 1), self.obstacle or _MISSED)
        limit = record.spec.starting_deadline_seconds
        if limit and now - due > limit * 1000:
            await self._skip(cron, due, due, self.obstacle or _MISSED)
            return 0
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(due // 1000))
        try:
            await self._start(
                record, Run(time=due, status="STARTED", id=f"{record.spec.name}-{stamp}")
            )
        except (Unavailable, Overlap):
            raise
        except RemoraError as error:
            await self._skip(cron, due, due, f"It was refused. {error}")
        self._explain(None)
        return 0

    async def _start(self, record: Record, run: Run) -> None:
        assert run.id
        workload = self._workload_of(record.kind)
        if record.spec.overlap != "allow":
            await self._make_room(record, workload)
        await workload.start(record.template, run.id, lambda h: self._rows.starting(run, h))
        self._follow_active(record)
        self._announce(self._rows.name)

    async def _make_room(self, record: Record, workload: Workload) -> None:
        if record.spec.overlap == "replace" and (active := self._rows.active()):
            for handle in active:
                await workload.stop(handle)
            if followers := list(self._followers.values()):
                await asyncio.wait(followers, timeout=_REPLACE_SECONDS)
        for run in self._rows.active().values():
            state = "being stopped" if record.spec.overlap == "replace" else "active"
            raise Overlap(f"The earlier run {run.id!r} was still {state}.")

    async def _skip(self, cron: Cron, first: int, last: int, reason: str) -> None:
        count = cron.count(first, last, _MOST_COUNTED)
        if count == _MOST_COUNTED:
            reason += f" Only the first {_MOST_COUNTED:,} times are counted."
        await self._agent.journal.write(*self._rows.skipping(first, last, count, reason))
        self._announce(self._rows.name)

    def _explain(self, obstacle: str | None) -> None:
        if obstacle != self.obstacle:
            self.obstacle = obstacle
            self._announce(self._rows.name)

    def _follow_active(self, record: Record) -> None:
        for handle, run in self._rows.active().items():
            if handle not in self._followers:
                self._followers[handle] = self._agent.spawn(self._follow(record.kind, handle, run))

    async def _follow(self, kind: str, handle: str, run: Run) -> None:
        """Record a run's outcome, which the history keeps for longer than its job may be."""
        try:
            while True:
                with contextlib.suppress(Unavailable):
                    ended = await self._ended(self._workload_of(kind), handle, run)
                    await self._agent.journal.write(self._rows.ending(handle, ended))
                    return self.wake()
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            del self._followers[handle]

    async def _ended(self, workload: Workload, handle: str, run: Run) -> Run:
        try:
            outcome = await workload.wait(handle)
        except NotFound as error:
            return replace(run, status="UNKNOWN", message=str(error))
        cause = outcome.message.partition("\n")[0].removesuffix(" Its last output:")
        message = cause[:_LONGEST_MESSAGE] if outcome.status == "FAILED" else ""
        return replace(run, status=outcome.status.value, message=message)
