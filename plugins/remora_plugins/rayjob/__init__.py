"""KubeRay's RayJob, without Kubernetes.

The CLI loads this too, so the agent's half is imported only in the hooks that need it.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TYPE_CHECKING

from remora.api import (
    Agent,
    Hold,
    Job,
    JobPatch,
    Launch,
    Route,
    Schedules,
    Section,
    Settings,
    hookimpl,
    time_limit,
)
from remora_plugins.rayjob import records
from remora_plugins.rayjob.settings import RayJobSettings

if TYPE_CHECKING:
    import click

    from remora_plugins.rayjob.head import Head

REMORA_API = 1


@hookimpl
def settings_type() -> type[Settings]:
    return RayJobSettings


@hookimpl
def journal_migrations() -> Sequence[str]:
    return records.MIGRATIONS


@hookimpl
def cli_commands() -> Iterable[click.Command]:
    from remora_plugins.rayjob.commands import rayjob

    return [rayjob]


# Not named `routes`, because importing the module of that name would replace it.
@hookimpl(specname="routes")
def http_routes() -> Iterable[Route]:
    from remora_plugins.rayjob.routes import table

    return table


@hookimpl
def snapshot_sections() -> Iterable[Section]:
    from remora_plugins.rayjob.service import summaries
    from remora_plugins.rayjob.views import Summary

    return [Section("rayjobs", summaries, type=list[Summary])]


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    from remora_plugins.rayjob.service import RayJobs

    rayjobs = RayJobs(agent)
    agent.provide(RayJobs, rayjobs)
    agent.supervise(rayjobs.resume_all)
    yield


@hookimpl
async def recover(agent: Agent) -> None:
    from remora_plugins.rayjob.cron_jobs import KIND, ScheduledRayJobs
    from remora_plugins.rayjob.head import resume_metrics

    resume_metrics(agent)
    if schedules := agent.find(Schedules):
        schedules.register(KIND, ScheduledRayJobs(agent))


# First, because the job's `env_vars` override the container's, and may refer to them.
@hookimpl(specname="prepare_job", tryfirst=True)
def add_container_variables(agent: Agent, job: Job, launch: Launch) -> JobPatch | None:
    head = _head_of(agent, job)
    return JobPatch(env=head.variables(launch.env)) if head else None


# Last, because what is reserved narrows what the job's `env_vars` say.
@hookimpl(trylast=True)
def prepare_job(agent: Agent, job: Job, launch: Launch) -> JobPatch | None:
    head = _head_of(agent, job)
    return JobPatch(env=head.reserved_variables(launch.env)) if head else None


@hookimpl
@time_limit(None)
async def release_hold(agent: Agent, hold: Hold) -> None:
    from remora_plugins.rayjob import head, managed_jobs

    if hold.kind == managed_jobs.MOVED_JOB:
        await managed_jobs.delete_moved_job(agent, hold)
    else:
        await head.give_back(agent, hold)


def _head_of(agent: Agent, job: Job) -> Head | None:
    if not job.private_cluster:
        return None
    from remora_plugins.rayjob.service import RayJobs

    return agent.require(RayJobs).head_of(job)
