"""Driving one RayJob. Each step starts from the record on disk, so a restart is no special case."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from remora.api import Agent, Hold, Job, Jobs, RemoraError, Unavailable, now_ms
from remora.api.provisional import first_of
from remora_plugins.rayjob import records, transitions
from remora_plugins.rayjob.head import Head, HeadFailure, plan_cluster
from remora_plugins.rayjob.managed_jobs import ManagedJobs
from remora_plugins.rayjob.records import Phase, Record, Run

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 1.0
_CHECK_SECONDS = 5.0
# Timers follow the wall clock, which can jump.
_LONGEST_WAIT_SECONDS = 600.0


def check_not_drained(agent: Agent) -> None:
    if agent.require(Jobs).drain_state().draining:
        raise Unavailable("This node is drained and starts no cluster or job.")


class Controller:
    """Commands change what a record asks for, and only this changes how far it has come."""

    def __init__(self, agent: Agent, name: str, writing: asyncio.Condition) -> None:
        """`writing` guards every record, and is notified when one ends or goes."""
        self._agent = agent
        self._name = name
        self._writing = writing
        self.changed = asyncio.Event()

    async def drive(self) -> None:
        while (record := records.read(self._agent.journal, self._name)) and record.busy:
            self.changed.clear()
            try:
                await self._step(record)
            except Unavailable as error:
                await self._explain(str(error))
            except Exception:
                self._agent.log.exception("The RayJob %s met an error.", self._name)
                await self._explain("The agent met an error of its own; see its log.")
                await self._wait(_CHECK_SECONDS)

    async def _step(self, record: Record) -> None:
        jobs, run = ManagedJobs(self._agent, record), record.run
        job = await jobs.find(run.job_id) if run else None
        if job and record.phase is Phase.INITIALIZING:
            await self._change(lambda record: transitions.submitted(record, job))
        elif job and job.status.final and record.phase is Phase.RUNNING:
            await self._change(lambda record: transitions.observed(record, job))
        elif record.deleting or record.phase in (Phase.SUSPENDING, Phase.RETRYING):
            await self._wind_down(record, jobs, job)
        elif record.phase.final:
            await self._clean_up_when_due(record)
        elif record.suspend:
            await self._change(transitions.suspending if run else transitions.suspended)
        elif run is None:
            await self._begin(record)
        elif record.phase is Phase.INITIALIZING:
            await self._initialize(record, run, jobs)
        elif job:
            await self._watch(record, job)
        else:
            problem = "The job is gone from the agent that had it."
            await self._change(lambda record: transitions.failed(record, "AppFailed", problem))

    async def _begin(self, record: Record) -> None:
        cluster = plan_cluster(self._agent, record.name) if record.manifest.work.private else None
        holds = Head(self._agent, cluster, record.manifest.work).holds if cluster else ()
        await self._change(lambda record: transitions.begun(record, cluster), take=holds)

    async def _initialize(self, record: Record, run: Run, jobs: ManagedJobs) -> None:
        waited = (now_ms() - run.start_time) / 1000
        limit = record.manifest.lifecycle.pre_running_deadline_seconds
        if record.deadline and now_ms() >= record.deadline:
            await self._change(transitions.past_deadline)
        elif limit and waited >= limit:
            late = f"The job was not submitted within its preRunningDeadlineSeconds of {limit}."
            await self._change(lambda r: transitions.failed(r, "PreRunningDeadlineExceeded", late))
        else:
            try:
                await self._submit_once_ready(record, run, jobs)
            except Unavailable:
                raise
            except RemoraError as error:
                # A new cluster may start, but a job that is refused would be refused again.
                problem, retry = str(error), isinstance(error, HeadFailure)
                await self._change(
                    lambda r: transitions.failed(r, "SubmissionFailed", problem, retry=retry)
                )

    async def _submit_once_ready(self, record: Record, run: Run, jobs: ManagedJobs) -> None:
        request, address = record.manifest.work.request(), None
        if record.cluster:
            check_not_drained(self._agent)
            head = self._head(record)
            address = await head.bring_up()
            if address is None:
                head.check_not_overdue()
                await self._change(lambda r: replace(r, message="The Ray cluster is starting."))
                await self._wait(_POLL_SECONDS)
                return
            request = head.mounts.redirect_request(request)
        await jobs.submit(replace(request, submission_id=run.job_id), address)

    async def _watch(self, record: Record, job: Job) -> None:
        if job.owner != self._agent.id:
            await self._change(lambda record: transitions.observed(record, job))
            await self._wait(_RETRY_SECONDS)
            return
        jobs = self._agent.require(Jobs)
        if record.cluster is None:
            await self._wait(None, lambda: jobs.wait(job.uid))
            return
        head = self._head(record)
        try:
            await head.check()
        except HeadFailure as error:
            await jobs.stop(job.id, failure=str(error))
            await jobs.wait(job.uid)
        else:
            await self._wait(_CHECK_SECONDS, lambda: jobs.wait(job.uid), head.wait)

    async def _wind_down(self, record: Record, jobs: ManagedJobs, job: Job | None) -> None:
        if job and not job.status.final:
            if not job.stop_requested:
                await jobs.stop(job)
            await self._wait(_POLL_SECONDS if job.owner == self._agent.id else _RETRY_SECONDS)
        elif record.cluster:
            await self._remove_cluster(record)
        elif record.deleting:
            await self._erase(record, jobs)
        elif record.phase is Phase.SUSPENDING:
            await self._change(transitions.suspended)
        else:
            await self._change(lambda record: replace(record, phase=Phase.NEW, run=None))

    async def _clean_up_when_due(self, record: Record) -> None:
        deletion = record.next_deletion()
        assert deletion
        time, policy = deletion
        if time > now_ms():
            await self._wait(min((time - now_ms()) / 1000, _LONGEST_WAIT_SECONDS))
        elif policy == "DeleteSelf":
            await self._change(lambda record: replace(record, deleting=True))
        else:
            await self._remove_cluster(record)

    async def _remove_cluster(self, record: Record) -> None:
        """The record says so only once it is true, so a next cluster never meets this one."""
        owners = [hold.owner for hold in self._head(record).holds]
        await self._agent.holds.release(owners)
        while any(map(self._agent.holds.releasing, owners)):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        await self._change(transitions.without_cluster)

    async def _erase(self, record: Record, jobs: ManagedJobs) -> None:
        for id in record.job_ids:
            if job := await jobs.find(id):
                await jobs.delete(job)
        async with self._writing:
            await self._agent.holds.release([record.uid], records.erasing(record.name))
            self._writing.notify_all()

    def _head(self, record: Record) -> Head:
        assert record.cluster
        return Head(self._agent, record.cluster, record.manifest.work)

    async def _explain(self, problem: str) -> None:
        """Show what is in the way, unless the message is the job's outcome, and pause."""
        with contextlib.suppress(Unavailable):
            await self._change(lambda r: r if r.phase.final else replace(r, message=problem))
        await self._wait(_RETRY_SECONDS)

    async def _change(self, change: Callable[[Record], Record], take: Sequence[Hold] = ()) -> None:
        async with self._writing:
            before = records.read(self._agent.journal, self._name)
            assert before
            if (after := change(before)) == before:
                return
            if after.phase.final and not before.phase.final:
                # Its packages and its entrypoint's resources, even if the cluster stays.
                owners = [after.uid]
                if after.cluster:
                    owners.append(self._head(after).reservation.owner)
                await self._agent.holds.release(owners, records.saving(after))
                self._writing.notify_all()
            else:
                await self._agent.holds.take(take, records.saving(after))

    async def _wait(self, seconds: float | None, *events: Callable[[], Awaitable[object]]) -> None:
        """Return at a command, at any of the events, or after that long."""
        await first_of(self.changed.wait(), *(event() for event in events), seconds=seconds)
