"""This agent's schedules, and the commands that change them. Cron is loaded on first use."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import re
import uuid
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import asdict, replace

from remora.api import (
    Agent,
    BadRequest,
    Conflict,
    Hold,
    NotFound,
    RemoraError,
    ScheduleSpec,
    Unavailable,
    Workload,
    now_ms,
)
from remora_plugins.schedules import job_workload, records
from remora_plugins.schedules.directory import Directory, taken
from remora_plugins.schedules.records import Record, Rows, Run
from remora_plugins.schedules.views import Details, Summary

if TYPE_CHECKING:
    from remora_plugins.schedules.cron import Cron
    from remora_plugins.schedules.runner import Runner

MOST_SCHEDULES = 1000

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_LONGEST_COMMAND = 500


class ScheduleService:
    """Implements `Schedules`."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._workloads: dict[str, Workload] = {job_workload.KIND: job_workload.JobWorkload(agent)}
        self._runners: dict[str, Runner] = {}
        self._applying = asyncio.Lock()
        self.directory = Directory(agent, self.summary)

    def register(self, kind: str, workload: Workload) -> None:
        if self._workloads.setdefault(kind, workload) is not workload:
            raise Conflict(f"Another plugin's schedules are of the kind {kind!r}.")

    async def resume_all(self) -> None:
        async with self._applying:
            for name in records.names(self._agent.journal):
                self._runner(name).wake()
            # A crash in the middle of a change leaves the holds of two versions.
            for hold in self._agent.holds.held(plugin=self._agent.plugin):
                record = self._rows(hold.key).record()
                if record is None or record.owner != hold.owner:
                    await self._agent.holds.release([hold.owner])

    def has(self, name: str) -> bool:
        return self._rows(name).record() is not None

    async def apply(
        self,
        spec: ScheduleSpec,
        kind: str,
        template: Any,
        *,
        dry_run: bool = False,
        only_new: bool = False,
    ) -> Literal["created", "configured", "unchanged"]:
        _check(spec)
        async with self._applying:
            old = self._rows(spec.name).record()
            if old and old.kind != kind:
                raise Conflict(
                    f"There is a schedule {spec.name!r} that starts a {old.kind}, which one that "
                    f"starts a {kind} cannot replace; delete it first."
                )
            if old and only_new:
                raise taken(spec.name, self._agent.node_name)
            if old and (old.spec, old.template) == (spec, template) and old.paused >= spec.paused:
                return "unchanged"
            if old is None:
                await self._check_room(spec.name)
            record = Record(
                owner=f"schedule-{uuid.uuid4().hex}",
                created=now_ms(),
                spec=spec,
                paused=spec.paused,
                kind=kind,
                template=template,
            )
            holds = [
                Hold(self._agent.plugin, record.owner, "schedule", spec.name),
                *await self._workload(kind).check(template, record.owner),
            ]
            if not dry_run:
                await asyncio.shield((self._update if old else self._create)(record, holds))
        return "configured" if old else "created"

    async def set_paused(self, name: str, paused: bool) -> None:
        async with self._changing(name) as record:
            changed = replace(record, paused=paused, paused_by_command=paused)
            await self._agent.journal.write(self._rows(name).saving(changed))
            if record.paused and not paused:
                self._runner(name).obstacle = "The schedule was paused."

    async def run_now(self, name: str) -> Run:
        async with self._changing(name) as record:
            return await self._runner(name).run_now(record)

    async def delete(self, name: str) -> None:
        async with self._applying, self._changing(name) as record:
            await self._agent.holds.release([record.owner], *self._rows(name).erasing())
        with contextlib.suppress(Unavailable):  # The release of its hold tries again.
            await self.directory.publish(name)

    def summary(self, name: str) -> Summary | None:
        record = self._rows(name).record()
        return self._summary_of(record) if record else None

    def details(self, name: str, *, reveal: bool = False) -> Details:
        rows = self._rows(name)
        if (record := rows.record()) is None:
            raise no_such_schedule(name)
        next_times = []
        with contextlib.suppress(BadRequest):
            cron = _cron(record.spec)
            coming = cron.after(max(now_ms(), rows.handled_until()))
            next_times = [cron.format(time) for time in itertools.islice(coming, 3)]
        workload = self._workloads.get(record.kind)
        return Details(
            **asdict(self._summary_of(record)),
            next_times=next_times,
            template=record.template if reveal else workload and workload.redact(record.template),
            runs=rows.runs(),
        )

    def _summary_of(self, record: Record) -> Summary:
        rows = self._rows(record.spec.name)
        workload, runner = self._workloads.get(record.kind), self._runners.get(rows.name)
        next_time = None
        with contextlib.suppress(BadRequest):  # The machine has lost its zones; the runner says so.
            next_time = (
                None if record.paused else _cron(record.spec).next_after(rows.handled_until())
            )
        return Summary(
            **asdict(replace(record.spec, paused=record.paused)),
            agent=self._agent.id,
            node=self._agent.node_name,
            kind=record.kind,
            command=workload.describe(record.template)[:_LONGEST_COMMAND] if workload else "",
            next_time=next_time,
            active=len(rows.active()),
            last_run=next(iter(rows.runs(1)), None),
            message=runner.obstacle if runner and not record.paused else None,
        )

    async def _check_room(self, name: str) -> None:
        if len(records.names(self._agent.journal)) >= MOST_SCHEDULES:
            raise BadRequest(f"An agent has at most {MOST_SCHEDULES:,} schedules.")
        await self.directory.check_free(name)

    async def _create(self, record: Record, holds: list[Hold]) -> None:
        """The journal comes first, so that no crash leaves the name taken for nothing."""
        name = record.spec.name
        async with self._runner(name).lock:
            try:
                await self._agent.holds.take(holds, self._rows(name).saving(record))
                if rival := await self.directory.publish(name):
                    raise taken(name, rival)
            except RemoraError:
                await self._agent.holds.release([record.owner], *self._rows(name).erasing())
                raise
            finally:
                self._runner(name).wake()

    async def _update(self, record: Record, holds: list[Hold]) -> None:
        rows, spec = self._rows(record.spec.name), record.spec
        async with self._changing(spec.name) as old:
            if old.paused_by_command:
                record = replace(record, paused=True, paused_by_command=True)
            statements = [rows.saving(replace(record, created=old.created))]
            if (spec.cron, spec.timezone) != (old.spec.cron, old.spec.timezone):
                statements.append(rows.advancing(now_ms()))  # Its past times were never due.
            await self._agent.holds.take(holds, *statements)
            await self._agent.holds.release([old.owner])

    @contextlib.asynccontextmanager
    async def _changing(self, name: str) -> AsyncIterator[Record]:
        runner = self._runner(name)
        try:
            async with runner.lock:
                if (record := self._rows(name).record()) is None:
                    raise no_such_schedule(name)
                yield record
        finally:
            runner.wake()

    def _runner(self, name: str) -> Runner:
        from remora_plugins.schedules.runner import Runner

        async def drive() -> None:
            try:
                await runner.drive()
            finally:
                del self._runners[name]

        if name not in self._runners:
            runner = Runner(self._agent, self._rows(name), self._workload, self.directory.announce)
            self._runners[name] = runner
            self._agent.spawn(drive())
        return self._runners[name]

    def _workload(self, kind: str) -> Workload:
        if kind not in self._workloads:
            raise Unavailable(f"No plugin that is running can start a {kind!r}.")
        return self._workloads[kind]

    def _rows(self, name: str) -> Rows:
        return Rows(self._agent.journal, name)


def no_such_schedule(name: str) -> NotFound:
    return NotFound(f"There is no schedule {name[:80]!r}.")


def _check(spec: ScheduleSpec) -> None:
    if not _NAME.fullmatch(spec.name):
        raise BadRequest(
            f"{spec.name[:80]!r} cannot name a schedule: use up to 63 letters, digits, '.', '_' "
            "and '-', with a letter or digit first."
        )
    if _cron(spec).next_after(now_ms()) is None:
        raise BadRequest(f"The cron expression {spec.cron[:80]!r} names no day that will come.")


def _cron(spec: ScheduleSpec) -> Cron:
    from remora_plugins.schedules.cron import Cron

    return Cron(spec.cron, spec.timezone)
