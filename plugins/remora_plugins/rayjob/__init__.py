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
    Section,
    Settings,
    hookimpl,
    time_limit,
)
from remora_plugins.rayjob import records
from remora_plugins.rayjob.settings import RayJobSettings

if TYPE_CHECKING:
    import click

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
    from remora_plugins.rayjob.head import resume_metrics

    resume_metrics(agent)


# Last, because what is reserved narrows what the job's `env_vars` say.
@hookimpl(trylast=True)
def prepare_job(agent: Agent, job: Job, launch: Launch) -> JobPatch | None:
    if not job.private_cluster:
        return None
    from remora_plugins.rayjob.service import RayJobs

    return JobPatch(env=agent.require(RayJobs).variables_for(job, launch.env))


@hookimpl
@time_limit(None)
async def release_hold(agent: Agent, hold: Hold) -> None:
    from remora_plugins.rayjob import head, managed_jobs

    if hold.kind == managed_jobs.MOVED_JOB:
        await managed_jobs.delete_moved_job(agent, hold)
    else:
        await head.give_back(agent, hold)
