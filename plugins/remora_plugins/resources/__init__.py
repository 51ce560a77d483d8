"""Entrypoint resources, and the choice of a node: through Ray, or against declared capacities."""

from collections.abc import AsyncIterator, Awaitable, Iterable

from remora.api import Agent, Hold, Job, Route, Settings, hookimpl, time_limit
from remora.api.provisional import Reservations, Scheduler, Slots
from remora_plugins.resources import ledger
from remora_plugins.resources.amounts import check_amounts
from remora_plugins.resources.capacity import Capacity, ResourceSettings
from remora_plugins.resources.routes import table
from remora_plugins.resources.selectors import check_selector
from remora_plugins.resources.service import AllReservations

REMORA_API = 1


@hookimpl
def settings_type() -> type[Settings]:
    return ResourceSettings


@hookimpl
def routes() -> Iterable[Route]:
    return table


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    reservations = AllReservations(agent)
    service: Reservations = reservations
    scheduler: Scheduler = reservations
    agent.provide(Reservations, service)
    agent.provide(Scheduler, scheduler)
    agent.provide(AllReservations, reservations)
    yield


@hookimpl
async def recover(agent: Agent) -> None:
    await agent.require(AllReservations).recover()


@hookimpl
async def node_report(agent: Agent) -> Capacity | None:
    takes_jobs = agent.store.shared and agent.find(Slots) is not None
    return agent.require(AllReservations).capacity if takes_jobs else None


@hookimpl
def accept_job(agent: Agent, job: Job) -> Awaitable[None] | None:
    if job.resources:
        check_amounts(job.resources.amounts)
        check_selector(job.resources.labels)
    if job.resources or job.policy.placement == "any":
        return agent.require(AllReservations).source_for(job).check(job)
    return None


@hookimpl
@time_limit(None)
async def release_hold(agent: Agent, hold: Hold) -> None:
    # A share is given back as its job leaves the queue. Without Ray, a group is left to a sweep.
    if hold.kind != ledger.HOLD_KIND and (ray := agent.require(AllReservations).ray):
        await ray.release(hold)
