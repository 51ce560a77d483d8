"""The job runner, with its queue, policies and retention, behind Ray's Jobs API."""

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

from remora.api import Agent, Hold, Jobs, PolicyKey, Route, Settings, hookimpl, time_limit
from remora.api.provisional import Slots
from remora_plugins.jobs import policies, ray_routes, schema
from remora_plugins.jobs.catalog import Catalog
from remora_plugins.jobs.retention import Retention
from remora_plugins.jobs.routes import table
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
def policy_keys() -> Iterable[PolicyKey[Any]]:
    return policies.KEYS.values()


@hookimpl
def routes() -> Iterable[Route]:
    return [*ray_routes.table, *table]


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    check_setting(agent)
    jobs = Catalog(agent)
    service: Jobs = jobs
    agent.provide(Jobs, service)
    agent.provide(Catalog, jobs)
    agent.provide(Slots, jobs.slots)
    agent.supervise(Retention(agent, jobs).enforce)
    agent.supervise(jobs.collector.run)
    agent.supervise(jobs.open_queue)
    async with jobs.notifier.running():
        yield


@hookimpl
@time_limit(None)
async def recover(agent: Agent) -> None:
    await agent.require(Catalog).recover()


@hookimpl
@time_limit(None)
async def release_hold(agent: Agent, hold: Hold) -> None:
    await agent.require(Catalog).end_attempt(hold.owner)
