"""The node's queue: who may run now, and who is next."""

import asyncio
import bisect
import functools
import itertools

from msgspec.structs import replace

from remora.api import Agent, Job, Unavailable, now_ms
from remora.api.provisional import DrainState, Hindrance, Rank, Scheduler
from remora_plugins.jobs.settings import JobSettings
from remora_plugins.jobs.successors import KeptRooms, has_successor

# More than the host launches at once, so that it always has the next one ready.
_LAUNCHES_AT_ONCE = 16
_MORE_THAN_EVER_ARRIVE = 2**52
_MOST_KEPT_FOR_AN_ARRAY = 16


def needs_scheduler(agent: Agent, job: Job) -> bool:
    """Whether a job needs more than a slot here: resources, or the choice of a node."""
    return bool(job.resources) or (job.policy.placement == "any" and agent.store.shared)


class Queue:
    """The `Slots` service. A job that needs more than a slot gets both from the `Scheduler`."""

    def __init__(self, agent: Agent, *, draining: bool) -> None:
        settings = agent.settings(JobSettings)
        self._agent = agent
        self._max_queued = settings.max_queued
        self._arrivals = itertools.count()
        self._ranks: dict[str, Rank] = {}
        """Of each job that is in the queue or has a slot, by uid."""
        self._queued: list[Rank] = []
        """Those of them that have no slot, in order."""
        self._slot_free_since: dict[Rank, int] = {}
        self._undrained_at = 0
        self._turns: dict[Rank, asyncio.Event] = {}
        self._running: set[Rank] = set()
        self._kept = 0
        self._for_successors = KeptRooms()
        self._admission_due = False
        self.limit = settings.max_running
        self.draining = draining
        self.waiting: list[Rank] = []
        self.kept_for_elements: list[Rank] = []
        self.launches = asyncio.Semaphore(_LAUNCHES_AT_ONCE)
        """A launch cannot be called back, so a crowd of jobs waits here, where a stop counts."""
        self.opened = asyncio.Event()
        """Set once the agent's start-up has succeeded. No job may start before that."""

    @property
    def running(self) -> int:
        return len(self._running)

    def state(self) -> DrainState:
        return DrainState(draining=self.draining, running=self.running, queued=len(self._queued))

    def set_draining(self, draining: bool) -> None:
        if self.draining and not draining:
            self._undrained_at = now_ms()
        self.draining = draining
        self.admit_soon()

    def check_room(self, unfinished: int) -> None:
        """Raise unless a node that has this many unfinished jobs can take one more."""
        if self.draining:
            raise Unavailable("This node is drained and takes no jobs; see `remora drain --undo`.")
        if self.limit and unfinished >= self.limit + self._max_queued:
            raise QueueFull(f"This node's queue is full, at {self._max_queued} waiting jobs.")

    def has_free_place(self) -> bool:
        return not self.limit or self.running + self._kept + len(self.waiting) < self.limit

    def new_rank(self, job: Job) -> Rank:
        # An element that has moved here was ahead of the siblings that wait where it came from.
        arrival = next(self._arrivals) - (_MORE_THAN_EVER_ARRIVE if job.handed_from else 0)
        return Rank(-job.policy.priority, job.start_time, arrival)

    def rank(self, job: Job) -> Rank:
        return self._ranks[job.uid]

    def hindrance(self, job: Job) -> Hindrance | None:
        """Say why a job in the queue has to wait, if that is known."""
        rank = self._ranks.get(job.uid)
        if rank is None or rank in self._running:
            return None
        if rank not in self._turns:
            scheduler = self._agent.find(Scheduler)
            return scheduler.hindrance(job) if scheduler else None
        position = bisect.bisect_left(self._queued, rank) + 1
        place = f"Queued at position {position} of {len(self._queued)}"
        ahead = bisect.bisect_left(self.waiting, rank)
        if self.draining:
            return Hindrance("drain", f"{place}: this node is drained.")
        if self.limit and self.running + self._kept + ahead >= self.limit:
            return Hindrance("slot", f"{place}: this node runs at most {self.limit} at once.")
        return None

    def slot_free_since(self, rank: Rank) -> int | None:
        """Return since when there is a slot for a job, as for each that waits ahead of it."""
        since = self._slot_free_since.get(rank) if self.limit else 0
        return None if since is None else max(since, self._undrained_at)

    def is_running(self, rank: Rank) -> bool:
        return rank in self._running

    def join(self, job: Job, rank: Rank) -> None:
        """Count a job as queued. Call `leave` when its attempt is over."""
        if job.uid not in self._ranks:
            self._ranks[job.uid] = rank
            bisect.insort(self._queued, rank)

    def occupy(self, rank: Rank) -> None:
        """Give a slot to a job that has joined, whatever the limit."""
        if rank not in self._running:
            self._running.add(rank)
            _remove(self._queued, rank)
            self._for_successors.give_up_one(rank.after_siblings())

    def vacate(self, rank: Rank) -> None:
        if rank in self._running:
            self._running.remove(rank)
            bisect.insort(self._queued, rank)
        self.admit_soon()

    async def wait_for_slot(self, rank: Rank) -> None:
        if rank in self._running:
            return
        turn = self._turns[rank] = asyncio.Event()
        bisect.insort(self.waiting, rank)
        self.admit_soon()
        try:
            await turn.wait()
        finally:
            if self._turns.pop(rank, None):
                _remove(self.waiting, rank)

    def leave(self, job: Job, *, final: bool) -> None:
        """`job` is the record from before its attempt ended."""
        if scheduler := self._agent.find(Scheduler):
            scheduler.left(job.attempt_key)
        if rank := self._ranks.pop(job.uid, None):
            ran = final and rank in self._running
            if ran and self._competes(job) and has_successor(self._agent, job):
                self._keep_room(job, rank.after_siblings())
            self.vacate(rank)
            _remove(self._queued, rank)
            self._slot_free_since.pop(rank, None)

    def keep_for_array(self, array: Job, due: int) -> None:
        """Keep room for the elements that an array is about to make."""
        assert array.array
        like = replace(array, resources=array.array.resources)
        if self._competes(like):
            rank = self.new_rank(array).after_siblings()
            count = max(min(due, _MOST_KEPT_FOR_AN_ARRAY), self._for_successors.give_up_all(rank))
            for _ in range(count):
                self._keep_room(like, rank)

    def _competes(self, job: Job) -> bool:
        return not self.draining and bool(self.limit or self._scheduler_of(job))

    def _scheduler_of(self, job: Job) -> Scheduler | None:
        return self._agent.find(Scheduler) if needs_scheduler(self._agent, job) else None

    def _keep_room(self, like: Job, rank: Rank) -> None:
        """Or a later job would take it, in the moment before the next element joins the queue."""

        def free_slot() -> None:
            _remove(self.waiting, rank)
            _remove(self.kept_for_elements, rank)
            self.admit_soon()

        if scheduler := self._scheduler_of(like):
            key = f"after-{like.uid}-{next(self._arrivals)}"
            scheduler.keep_room(key, like, rank)
            self._for_successors.add(rank, functools.partial(scheduler.left, key))
        else:
            bisect.insort(self.waiting, rank)
            bisect.insort(self.kept_for_elements, rank)
            self._for_successors.add(rank, free_slot)

    def admit_soon(self) -> None:
        # Not at once, so that the jobs which a restart brings back are all ranked first.
        if not self._admission_due:
            self._admission_due = True
            asyncio.get_running_loop().call_soon(self._admit)

    def _admit(self) -> None:
        self._admission_due = False
        scheduler = self._agent.find(Scheduler)
        self._kept = scheduler.schedule() if scheduler else 0
        to_come = 0
        while to_come < len(self.waiting) and not self.draining:
            if self.limit and self.running + self._kept + to_come >= self.limit:
                break
            if turn := self._turns.pop(self.waiting[to_come], None):
                self.occupy(self.waiting.pop(to_come))
                turn.set()
            else:
                to_come += 1
        for rank in self._queued[: max(self.limit - self.running, 0)]:
            self._slot_free_since.setdefault(rank, now_ms())


def _remove(ranks: list[Rank], rank: Rank) -> None:
    del ranks[bisect.bisect_left(ranks, rank)]


class QueueFull(Unavailable):
    status = 429
    code = "queue_full"
