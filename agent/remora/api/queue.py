"""A node's queue: its slots, who decides for the jobs that need more, and what readers see."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import msgspec

from remora.model.jobs import Job

WaitCause = Literal[
    "slot", "drain", "resources", "turn", "no_node", "no_agent", "outage",
    "hand_over", "plugin", "retry",
]  # fmt: skip


class Rank(NamedTuple):
    """Sorts by priority, highest first, and then by age."""

    negated_priority: int
    submitted: int
    arrival: int
    """Orders one agent's jobs of the same millisecond."""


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


class QueueEntry(msgspec.Struct, frozen=True, kw_only=True):
    job: Job
    """Not redacted. Its `message` says what it waits for."""
    rank: Rank
    since: int
    """When it took its slot, or began to wait."""
    cause: WaitCause | None = None


class LocalQueue(msgspec.Struct, frozen=True, kw_only=True):
    max_running: int
    draining: bool
    running: list[QueueEntry]
    """The jobs that have a slot and their resources, longest first. Some are being prepared."""
    waiting: list[QueueEntry]
    """By rank. Those that wait for a `plugin` or a `retry` are not in the queue, and come last."""
    running_count: int
    waiting_counts: dict[WaitCause, int]
    held: dict[str, float]
    """The resources of all that run."""
