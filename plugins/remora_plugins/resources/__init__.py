"""Entrypoint resources: reserved through Ray's scheduler, or against the node's own capacity."""

from collections.abc import AsyncIterator, Callable

from remora.api import Agent, Hold, Job, Settings, hookimpl, time_limit
from remora.api.provisional import Placement, Reservations, home_cluster
from remora_plugins.resources import ledger
from remora_plugins.resources.amounts import check_amounts
from remora_plugins.resources.capacity import ResourceSettings, declared_capacity
from remora_plugins.resources.ledger import Ledger
from remora_plugins.resources.ray_reservations import RayReservations
from remora_plugins.resources.selectors import check_selector

REMORA_API = 1


class AllReservations:
    """The `Reservations` service."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.ledger = Ledger(agent, declared_capacity(agent.settings(ResourceSettings)))
        self.ray = RayReservations(agent)

    @property
    def has_ray(self) -> bool:
        return home_cluster(self._agent) is not None

    def source_for(self, job: Job) -> Ledger | RayReservations:
        return self.ray if self.has_ray and not job.private_cluster else self.ledger

    async def reserve(self, job: Job, explain: Callable[[str], None]) -> Placement:
        if job.resources is None:
            return Placement(agent_id=self._agent.id)
        return await self.source_for(job).reserve(job, job.resources, explain)


@hookimpl
def settings_type() -> type[Settings]:
    return ResourceSettings


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    reservations = AllReservations(agent)
    service: Reservations = reservations
    agent.provide(Reservations, service)
    agent.provide(AllReservations, reservations)

    async def sweep() -> None:
        if reservations.has_ray:
            await reservations.ray.sweeper.run()

    agent.supervise(sweep)
    yield


@hookimpl
async def accept_job(agent: Agent, job: Job) -> None:
    if job.resources:
        check_amounts(job.resources.amounts)
        check_selector(job.resources.labels)
        await agent.require(AllReservations).source_for(job).check(job.resources)


@hookimpl
@time_limit(None)
async def release_hold(agent: Agent, hold: Hold) -> None:
    reservations = agent.require(AllReservations)
    if hold.kind == ledger.HOLD_KIND:
        reservations.ledger.release(hold.owner)
    elif reservations.has_ray:  # If not, the sweep finds the group when Ray is back.
        await reservations.ray.release(hold)
