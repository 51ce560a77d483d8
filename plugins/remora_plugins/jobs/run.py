"""One unfinished job's life: queue, reserve, prepare, run, and perhaps again."""

import asyncio
import contextlib
import functools
import time
from pathlib import Path

from msgspec.structs import replace

from remora.api import (
    Agent,
    Attempt,
    Cluster,
    Job,
    JobStatus,
    RayDriver,
    RemoraError,
    Tree,
    TreeSpec,
    Unavailable,
    now_ms,
)
from remora.api.provisional import (
    Hindrance,
    Placement,
    Reservations,
    WaitCause,
    encodable,
    exhaustion,
    home_cluster,
)
from remora_plugins.jobs import drivers, hooks, launch, outcomes
from remora_plugins.jobs.directories import is_empty
from remora_plugins.jobs.outcomes import Outcome
from remora_plugins.jobs.queue import Queue, needs_scheduler
from remora_plugins.jobs.record import LiveRecord, asked_to_stop
from remora_plugins.jobs.repository import Repository
from remora_plugins.jobs.settings import JobSettings
from remora_plugins.jobs.shared_directory import has_working_dir, shared_directory
from remora_plugins.jobs.start_timeout import has_start_timeout, start_timeout

# The GCS blocks while it transfers a large package, and a status call must not wait for that.
_WAIT_FOR_DRIVERS_SECONDS = 0.03
_RETRY_SECONDS = 1.0


class Run:
    """Every step starts from what is on disk, so a new job and a recovered one take one path."""

    def __init__(self, agent: Agent, repository: Repository, queue: Queue, job: Job) -> None:
        self._agent = agent
        self._settings = agent.settings(JobSettings)
        self._queue = queue
        self._record = LiveRecord(repository, job)
        self._log = repository.log_path(job)
        self._directories = repository.directories
        self._stopping = job.stop_requested
        self._interrupt: asyncio.Timeout | None = None
        self._waiting_for: str | None = None
        self._tree: Tree | None = None
        self._launching = False
        self._directory: Path | None = None
        self._past_before_queue = bool(job.attempt > 1 or job.waiting_since or job.handed_from)
        self._attempt_before_reboot: int | None = None
        self._driver_lookup: asyncio.Task[None] | None = None
        self.rank = queue.new_rank(job)
        self.admitted_at = now_ms()
        self.done = asyncio.Event()

    @property
    def job(self) -> Job:
        return self._record.job

    @property
    def admitted(self) -> bool:
        return self._queue.is_running(self.rank)

    def wait_cause(self) -> WaitCause | None:
        """Return None if the job has its slot."""
        if self.admitted:
            return None
        if self.job.handing_to:
            return "hand_over"
        if hindrance := self._queue.hindrance(self.job):
            return hindrance.cause
        if not self._past_before_queue:
            return "plugin"
        return "retry" if (self.job.retry_at or 0) > now_ms() else "turn"

    def adopt(self) -> Tree | None:
        """Take over the processes that an earlier agent started, if it got that far."""
        self._tree = self._agent.trees.find(self.job.attempt_key)
        if self._tree:
            self._queue.join(self.job, self.rank)
            self._queue.occupy(self.rank)
            self.admitted_at = self._tree.start_time
        elif launch.began_before_a_reboot(self._agent, self.job):
            self._attempt_before_reboot = self.job.attempt
        return self._tree

    def view(self, *, measured: bool = False) -> Job:
        """Return the record with what is true only now: why it waits, and what it uses."""
        job = self.job
        if self._record.closed:
            return job
        hindrance = self._hindrance()
        message = self._record.problem or (hindrance.message if hindrance else None)
        if message is None and self._stopping:
            message = "The job is being stopped."
        usage = outcomes.add_usage(
            job.usage, self._tree.usage() if measured and self._tree else None
        )
        return replace(job, message=message or job.message, usage=usage)

    async def stop(self, failure: str | None = None) -> bool:
        try:
            await self._record.change(lambda job: asked_to_stop(job, failure))
        except Unavailable:
            # On a full disk, ending the job that fills it is the way out.
            if self._tree is None:
                raise
        if self._record.closed:
            return self.job.stop_requested
        self._stopping = True
        if self._tree:
            self._tree.stop()
        elif self._interrupt and not self._interrupt.expired():
            self._interrupt.reschedule(0)
        return True

    async def look_for_drivers(self) -> None:
        """Ask Ray, and wait only a moment. A later answer is recorded for the next caller."""

        async def look() -> None:
            if found := await drivers.find_drivers(self._agent, self.job):
                with contextlib.suppress(Unavailable):
                    await self._record.change(lambda job: drivers.with_drivers(job, found))

        if self.job.ray_address is None or drivers.too_short_for_a_driver(self.job, now_ms()):
            return
        if self._driver_lookup is None or self._driver_lookup.done():
            self._driver_lookup = self._agent.spawn(look())
        await asyncio.wait([self._driver_lookup], timeout=_WAIT_FOR_DRIVERS_SECONDS)

    async def drive(self) -> None:
        while not self._record.closed:
            before = self.job
            try:
                if self.job.handing_to:
                    await self._hand_over()
                elif outcome := await self._attempt_or_failure():
                    await self._conclude(outcome)
            except Exception as error:
                await self._pause_after(error)
            else:
                self._tree = self._waiting_for = None
                self._launching = False
                if self._record.closed or not self.job.handing_to:
                    self._queue.leave(before, final=self.job.status.final)

    async def _pause_after(self, error: Exception) -> None:
        """An error of the agent's own is not the job's outcome, so the step is taken again."""
        if not (problem := exhaustion(error)):
            self._agent.report(f"it cannot follow a job, and keeps trying: {error!r}")
        self._explain(str(problem or "The agent met an error of its own; see its log."))
        await asyncio.sleep(_RETRY_SECONDS)
        self._waiting_for = None

    async def _hand_over(self) -> None:
        await self._queue.opened.wait()
        agent = self._agent
        holds = [
            h for h in agent.holds.held(owner=self.job.attempt_key) if h.plugin != agent.plugin
        ]
        while self.job.handing_to and not self._record.closed:
            try:
                await agent.require(Cluster).hand_over(self._record, holds)
            except Unavailable as error:
                self._explain(f"Waiting to hand the job to the node that has room for it: {error}")
                await asyncio.sleep(_RETRY_SECONDS)
        if self.job.owner != agent.id:
            self._log.unlink(missing_ok=True)  # A follower has made it, to have a file to watch.

    async def _attempt_or_failure(self) -> Outcome | None:
        try:
            return await self._attempt()
        except Exception as error:
            if self._tree or exhaustion(error):
                raise
            if not isinstance(error, RemoraError | OSError):
                self._agent.log.exception("Job %s met an error in the agent.", self.job.uid)
            return outcomes.of_error(error, may_retry=self._past_before_queue)

    async def _attempt(self) -> Outcome | None:
        """Return how the attempt ended, or None if the job is to be handed over."""
        if self._launching:  # The launch has failed on our side, but may have started the tree.
            self._tree = self._agent.trees.find(self.job.attempt_key)
            self._launching = False
        if self._tree is None:
            if self._attempt_before_reboot == self.job.attempt:
                return outcomes.rebooted()
            if self.job.status is JobStatus.RUNNING:
                return outcomes.record_lost()
            ready = await self._get_ready_unless_interrupted()
            if isinstance(ready, Outcome):
                return ready
            if isinstance(ready, Placement):
                await self._record.change_with_retry(
                    lambda job: replace(job, handing_to=ready.agent_id)
                )
                return None
            async with self._queue.launches:
                if self._stopping:
                    return outcomes.stopped_before_start()
                self._launching, self._directory = True, ready.directory
                self._tree, self._launching = await self._agent.trees.start(ready), False
        if self._stopping:
            self._tree.stop()
        if self._record.latest.status is JobStatus.PENDING:
            await self._record_start(self._tree)
        ended = await self._tree.wait()
        no_files = (
            bool(ended.code)
            and self._record.latest.directory
            == str(own_directory := self._directories.of(self.job))
            and not has_working_dir(self.job)
            and is_empty(own_directory)
        )
        return outcomes.of_exit(
            self.job, ended, self._log, stopping=self._stopping, no_files=no_files
        )

    async def _get_ready_unless_interrupted(self) -> TreeSpec | Placement | Outcome:
        deadline = launch.deadline_of(self.job)
        remaining = None if deadline is None else deadline - time.time()
        ready = None
        try:
            if not self._stopping and (remaining is None or remaining > 0):
                async with asyncio.timeout(remaining) as self._interrupt:
                    ready = await self._get_ready()
        except TimeoutError:
            pass
        finally:
            self._interrupt = self._waiting_for = None
        if self._stopping:
            return outcomes.stopped_before_start()
        return ready or outcomes.past_deadline(self.job)

    async def _get_ready(self) -> TreeSpec | Placement:
        await self._queue.opened.wait()
        if not self._past_before_queue:
            await hooks.before_queue(self._agent, self.job, self._explain)
            self._past_before_queue, self._waiting_for = True, None
            if has_start_timeout(self.job) and hooks.may_hold_back(self._agent, self.job):
                now = now_ms()
                await self._record.change_with_retry(lambda job: replace(job, waiting_since=now))
        if self.job.retry_at:
            await asyncio.sleep((self.job.retry_at - now_ms()) / 1000)
        home = home_cluster(self._agent)
        address = home.address if home else None
        if not self.job.private_cluster and self.job.ray_address != address:
            # The agent has been restarted with another cluster since the job was submitted.
            await self._record.change_with_retry(lambda job: replace(job, ray_address=address))
        if has_start_timeout(self.job):
            slot_free_since = functools.partial(self._queue.slot_free_since, self.rank)
            async with start_timeout(self.job, self._settings, self._hindrance, slot_free_since):
                placement = await self._wait_in_queue()
        else:
            placement = await self._wait_in_queue()
        if placement.agent_id != self._agent.id:
            return placement
        self._explain("The job's environment is being prepared.")
        return await launch.prepare(self._agent, self.job, self._log, self._directories, placement)

    async def _wait_in_queue(self) -> Placement:
        self._queue.join(self.job, self.rank)
        placement = Placement(agent_id=self._agent.id)
        if needs_scheduler(self._agent, self.job):
            placement = await self._agent.require(Reservations).reserve(self.job, self._explain)
        if placement.agent_id == self._agent.id:
            await self._queue.wait_for_slot(self.rank)
            self.admitted_at = now_ms()
        return placement

    def _hindrance(self) -> Hindrance | None:
        if hindrance := self._queue.hindrance(self.job):
            return hindrance
        return Hindrance("resources", self._waiting_for) if self._waiting_for else None

    def _explain(self, waiting_for: str) -> None:
        self._waiting_for = encodable(str(waiting_for))

    async def _record_start(self, tree: Tree) -> None:
        if self._directory is None:  # An earlier agent started it, and did not get this far.
            with contextlib.suppress(RemoraError):
                self._directory = await shared_directory(self._agent, self.job)
        directory = self._directory or self._directories.of(self.job)
        session, node_id = await drivers.find_session_and_node(self._agent, self.job)
        # A very short job then needs only one write for its start and its end.
        self._record.defer(
            self._agent,
            lambda job: replace(
                job,
                status=JobStatus.RUNNING,
                message="The job is running.",
                attempts=(*job.attempts, Attempt(number=job.attempt, start_time=tree.start_time)),
                directory=str(directory),
                ray_session=session,
                ray_node_id=node_id,
            ),
        )

    async def _conclude(self, outcome: Outcome) -> None:
        found: list[RayDriver] | None = []
        latest = self._record.latest
        if self._tree and not drivers.too_short_for_a_driver(latest, outcome.time, outcome.usage):
            found = await drivers.find_drivers(self._agent, self.job)

        def updated(job: Job) -> Job:
            return replace(
                drivers.with_drivers(job, found or []),
                drivers_unknown=job.drivers_unknown or found is None,
                stop_requested=job.stop_requested or self._stopping,
            )

        def concluded(job: Job) -> Job:
            return outcomes.after(updated(job), outcome, self._settings)

        started = latest.status is JobStatus.RUNNING
        failures = ""
        if started and self._agent.implementations("after_attempt", latest):
            # A hook may take long, and meanwhile the job must not look as if it had yet to start.
            await self._record.write_deferred()
            directory = Path(self._directory or latest.directory or self._directories.of(latest))
            failures = await hooks.after_attempt(
                self._agent, concluded(self._record.latest), directory, self._explain
            )
        ran = started or self._attempt_before_reboot == self.job.attempt
        kept = self._directories.close_attempt(updated(self._record.latest), started=ran)

        def closed(job: Job) -> Job:
            job = concluded(job)
            return replace(job, files="kept" if kept else None, message=job.message + failures)

        await self._record.change_with_retry(closed)
