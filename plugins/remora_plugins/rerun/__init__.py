"""Running a finished job anew: with its original code and, if asked, from its kept files."""

from collections.abc import Iterable
from typing import Any

from remora.api import (
    Agent,
    Job,
    JobPatch,
    Launch,
    PolicyKey,
    Route,
    hookimpl,
    only_for,
    time_limit,
)
from remora_plugins.rerun import resume
from remora_plugins.rerun.routes import table

REMORA_API = 1


@hookimpl
def policy_keys() -> Iterable[PolicyKey[Any]]:
    return [resume.RESUME]


@hookimpl
def routes() -> Iterable[Route]:
    return table


@hookimpl
@only_for(resume.RESUME)
async def annotate_job(agent: Agent, job: Job) -> list[resume.Source]:
    return await resume.look_up(agent, job)


# First, because the `working_dir` is copied in only if this leaves that to do.
@hookimpl(tryfirst=True)
@only_for(resume.RESUME)
@time_limit(None)
async def prepare_job(agent: Agent, job: Job, launch: Launch) -> JobPatch | None:
    return None if launch.resumed else await resume.fill_directory(agent, job, launch)
