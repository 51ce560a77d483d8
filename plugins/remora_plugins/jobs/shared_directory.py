"""The directory that an operator has chosen for jobs with no `working_dir`."""

import asyncio
import os
from pathlib import Path

from remora.api import Agent, ConfigError, Job, JobFailure
from remora.api.provisional import find_raylet, home_cluster
from remora_plugins.jobs.outcomes import START_FAILURE
from remora_plugins.jobs.settings import JobSettings

RAYS = "ray"


def check_setting(agent: Agent) -> None:
    chosen = agent.settings(JobSettings).directory
    if chosen == RAYS:
        if home_cluster(agent) is None:
            raise ConfigError('the job directory "ray" needs a Ray cluster; give --gcs-address.')
    elif chosen and not _path(chosen).is_dir():
        raise ConfigError(f'the job directory {chosen!r} is neither "ray" nor a directory.')
    elif chosen and _path(chosen).resolve().is_relative_to(agent.state_dir.resolve()):
        raise ConfigError(f"the job directory {chosen!r} is inside the state directory.")


async def shared_directory(agent: Agent, job: Job) -> Path | None:
    chosen = agent.settings(JobSettings).directory
    if not chosen or has_working_dir(job):
        return None
    return await _where_ray_started(agent) if chosen == RAYS else _path(chosen)


def has_working_dir(job: Job) -> bool:
    return bool((job.runtime_env or {}).get("working_dir"))


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text)).absolute()


async def _where_ray_started(agent: Agent) -> Path:
    home = home_cluster(agent)
    node = await home.local_node(fresh=True) if home else None
    raylet = await asyncio.to_thread(find_raylet, node) if node else None
    try:
        if raylet:
            return Path(f"/proc/{raylet}/cwd").resolve(strict=True)
        cause = "no raylet of the cluster is to be seen on this node"
    except OSError as error:
        cause = f"its raylet's directory cannot be read ({error.strerror})"
    raise JobFailure(
        f"The job is to run where Ray was started, but {cause}; "
        "start Ray as the agent's user, or give --job-directory a path.",
        START_FAILURE,
    )
