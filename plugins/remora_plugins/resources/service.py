"""The `Reservations` and `Scheduler` services: Ray for its cluster's jobs, and else the ledger."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from remora.api import Agent, Job
from remora.api.provisional import Hindrance, Placement, Rank, home_cluster
from remora_plugins.resources.capacity import ResourceSettings, declared_capacity
from remora_plugins.resources.ledger import Ledger

if TYPE_CHECKING:
    from remora_plugins.resources.ray_reservations import RayReservations


class AllReservations:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.capacity = declared_capacity(agent.settings(ResourceSettings))
        self._ledger = Ledger(agent, self.capacity)
        self.ray: RayReservations | None = None

    async def recover(self) -> None:
        if home_cluster(self._agent):
            from remora_plugins.resources.ray_reservations import RayReservations

            self.ray = RayReservations(self._agent)
            await self.ray.recover()
            self._agent.supervise(self.ray.sweeper.run)
            self._agent.supervise(self.ray.stranded.run)

    @property
    def shared(self) -> Ledger | RayReservations:
        """The one that other agents' jobs compete in."""
        return self.ray or self._ledger

    def source_for(self, job: Job) -> Ledger | RayReservations:
        return self._ledger if job.private_cluster else self.shared

    async def reserve(self, job: Job, explain: Callable[[str], None]) -> Placement:
        return await self.source_for(job).reserve(job, explain)

    def schedule(self) -> int:
        try:
            return self._ledger.schedule() + (self.ray.schedule() if self.ray else 0)
        except Exception as error:  # Jobs that need only a slot must not suffer from it.
            self._agent.log.debug("The scheduler failed.", exc_info=True)
            self._agent.report(f"it cannot schedule the waiting jobs: {error!r}")
            return 0

    def hindrance(self, job: Job) -> Hindrance | None:
        return self.source_for(job).hindrance(job)

    def left(self, attempt_key: str) -> None:
        self._ledger.left(attempt_key)
        if self.ray:
            self.ray.left(attempt_key)

    def keep_room(self, key: str, like: Job, rank: Rank) -> None:
        self.source_for(like).keep_room(key, like, rank)
