"""A node's queue: its slots, who decides for the jobs that need more, and what readers see."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Protocol, Self

import msgspec

from remora.model.jobs import Job, Resources

WaitCause = Literal[
    "slot", "drain", "resources", "turn", "no_node", "no_agent", "outage",
    "hand_over", "plugin", "retry", "array", "unknown",
]  # fmt: skip
"""Only a reader gives "unknown", to the job of an agent that does not tell."""

BEFORE_THE_QUEUE = ("plugin", "retry")
"""The causes of jobs that have no place in the order yet."""

_LAST_ARRIVAL = 2**53 - 1


class Rank(NamedTuple):
    """Sorts by priority, highest first, and then by age."""

    negated_priority: int
    submitted: int
    arrival: int
    """Orders one agent's jobs of the same millisecond."""

    def after_siblings(self) -> Self:
        """Elements have their array's priority and age. This comes after those that are made."""
        return self._replace(arrival=_LAST_ARRIVAL)


class Hindrance(NamedTuple):
    """What keeps a job from starting."""

    cause: WaitCause
    message: str
    since: int = 0
    """When this became the cause, if that is known."""


class Slots(Protocol):
    """The service that counts this node's running jobs against `max_running`."""

    @property
    def limit(self) -> int:
        """Zero means that there is none."""

    @property
    def running(self) -> int: ...

    @property
    def draining(self) -> bool: ...

    @property
    def waiting(self) -> Sequence[Rank]:
        """The jobs that need nothing but a slot, in order."""

    @property
    def kept_for_elements(self) -> Sequence[Rank]:
        """Those of `waiting` that stand for an array's next element, which is being made."""

    def rank(self, job: Job) -> Rank:
        """Return the place of a job that is in the queue."""

    def occupy(self, rank: Rank) -> None: ...

    def vacate(self, rank: Rank) -> None: ...

    def admit_soon(self) -> None:
        """Have the queue, and with it the `Scheduler`, look for jobs that can start."""


class Scheduler(Protocol):
    """The service that decides for the jobs in `Reservations.reserve`. No method raises."""

    def schedule(self) -> int:
        """Give slots to the jobs whose turn it is. Return how many more to keep free for others.

        The queue calls this before it gives the remaining slots to `Slots.waiting`.
        """

    def hindrance(self, job: Job) -> Hindrance | None: ...

    def left(self, attempt_key: str) -> None:
        """Hear that an attempt has ended, or that its hand-over has, whatever the answer."""

    def keep_room(self, key: str, like: Job, rank: Rank) -> None:
        """Keep room here for such a job from the jobs after `rank`, until `left(key)`."""


class QueueEntry(msgspec.Struct, frozen=True, kw_only=True):
    job: Job
    """Not redacted. Its `message` says what it waits for."""
    rank: Rank
    since: int
    """When it took its slot, or began to wait."""
    cause: WaitCause | None = None
    count: int = 1
    """With the cause "array", `job` is an array, and stands for this many unmade elements."""

    @classmethod
    def of_unmade(cls, array: Job, count: int) -> Self:
        rank = Rank(-array.policy.priority, array.start_time, 0).after_siblings()
        return cls(job=array, rank=rank, since=array.start_time, cause="array", count=count)


class LocalQueue(msgspec.Struct, frozen=True, kw_only=True):
    max_running: int
    draining: bool
    running: list[QueueEntry]
    """The jobs that have a slot and their resources, longest first. Some are being prepared."""
    waiting: list[QueueEntry]
    """By rank. Those that wait for a `plugin` or a `retry` are not in the queue, and come last."""
    running_count: int
    waiting_counts: dict[WaitCause, int]
    waiting_since: dict[WaitCause, int]
    """The earliest `since` for each cause."""
    held: dict[str, float]
    """The resources of all that run."""
    wanted: dict[str, float]
    """The resources of all that wait, but for unmade elements."""


def total_amounts(requests: Iterable[Resources | None]) -> dict[str, float]:
    total: dict[str, float] = defaultdict(float)
    for request in filter(None, requests):
        for name, amount in request.amounts.items():
            total[name] += amount
    return {name: round(amount, 4) for name, amount in total.items()}
