"""Ray's state API: what `ray list`, `ray get`, `ray summary` and `ray logs` ask for."""

from collections.abc import AsyncIterator, Iterable
from functools import partial

from aiohttp import web

from remora.api import Agent, JobEvent, NotSupported, Route, hookimpl
from remora.api.provisional import RayEvents, home_cluster
from remora_plugins.state import dashboard_key, events, log_routes, ray_routes, summary_routes
from remora_plugins.state.envelope import failure
from remora_plugins.state.job_events import JobEventWriter

REMORA_API = 1


async def other_state(agent: Agent, request: web.Request) -> web.Response:
    """Any other route of Ray's state API: a 501 that says so."""
    return failure(NotSupported(f"Remora does not serve {request.rel_url.raw_path[:100]}."))


@hookimpl
def routes() -> Iterable[Route]:
    tables = (ray_routes.table, summary_routes.table, log_routes.table, events.table)
    other = Route("GET", "/api/v0/{other:.*}", other_state)
    return [*(route for table in tables for route in table), other]


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    service: RayEvents = events.ClusterEvents(agent)
    agent.provide(RayEvents, service)
    agent.supervise(partial(dashboard_key.keep_published, agent))
    yield
    if writer := agent.find(JobEventWriter):
        await writer.flush()


@hookimpl
async def recover(agent: Agent) -> None:
    if home := home_cluster(agent):
        writer = JobEventWriter(agent, home)
        agent.provide(JobEventWriter, writer)
        agent.supervise(writer.keep_writing)


@hookimpl
def job_changed(agent: Agent, event: JobEvent) -> None:
    if writer := agent.find(JobEventWriter):
        writer.add(event)
