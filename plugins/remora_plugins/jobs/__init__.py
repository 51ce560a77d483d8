"""The job runner, with its queue, policies and retention, behind Ray's Jobs API."""

from collections.abc import AsyncIterator, Iterable, Sequence

from remora.api import Agent, Hold, Jobs, Route, Settings, hookimpl, time_limit
from remora_plugins.jobs import own_routes, ray_routes, schema
from remora_plugins.jobs.everywhere import AllJobs
from remora_plugins.jobs.retention import Retention
from remora_plugins.jobs.settings import JobSettings
from remora_plugins.jobs.shared_directory import check_setting

REMORA_API = 1


@hookimpl
def settings_type() -> type[Settings]:
    return JobSettings


@hookimpl
def journal_migrations() -> Sequence[str]:
    return schema.MIGRATIONS


@hookimpl
def routes() -> Iterable[Route]:
    return [*ray_routes.table, *own_routes.table]


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    check_setting(agent)
    jobs = AllJobs(agent)
    service: Jobs = jobs
    agent.provide(Jobs, service)
    agent.provide(AllJobs, jobs)
    agent.supervise(Retention(agent, jobs).enforce)
    agent.supervise(jobs.keeper.keep)
    yield


@hookimpl
@time_limit(None)
async def recover(agent: Agent) -> None:
    await agent.require(AllJobs).recover()


@hookimpl
@time_limit(None)
async def release_hold(agent: Agent, hold: Hold) -> None:
    await agent.require(AllJobs).end_attempt(hold.owner)
