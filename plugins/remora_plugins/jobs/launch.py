"""Preparing one attempt: its directory, its variables, and what plugins add to them."""

import functools
from pathlib import Path

import msgspec
from msgspec.structs import replace

from remora.api import Agent, Hold, Job, JobFailure, JobPatch, Launch, TreeSpec
from remora.api.provisional import JOB_UID_KEY, Packages, Placement, auth_variables, thread_count
from remora_plugins.jobs.directories import Directories
from remora_plugins.jobs.outcomes import START_FAILURE
from remora_plugins.jobs.settings import JobSettings
from remora_plugins.jobs.shared_directory import RAYS, shared_directory
from remora_plugins.jobs.stopping import stop_terms


def deadline_of(job: Job) -> float | None:
    """The deadline counts from submission, across the queue and every attempt."""
    seconds = job.policy.active_deadline_seconds
    return None if seconds is None else job.start_time / 1000 + seconds


def attempt_hold(agent: Agent, job: Job) -> Hold:
    """Stands for the attempt's processes and files, and says in which boot they began."""
    return Hold(agent.plugin, job.attempt_key, "attempt", _boot_id())


def began_before_a_reboot(agent: Agent, job: Job) -> bool:
    """Such an attempt may have run: shims do not wait for their records to reach the disk."""
    holds = agent.holds.held(plugin=agent.plugin, owner=job.attempt_key)
    return any(hold.key != _boot_id() for hold in holds)


@functools.cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


async def prepare(
    agent: Agent, job: Job, log: Path, directories: Directories, placement: Placement
) -> TreeSpec:
    if job.runtime_env:
        agent.require(Packages)
    hold = attempt_hold(agent, job)
    if hold not in agent.holds.held(owner=job.attempt_key):
        await agent.holds.take([hold])
    settings = agent.settings(JobSettings)
    shared = await shared_directory(agent, job)
    directory, resumed = (shared, False) if shared else await directories.make_ready(job)
    own = {
        "PYTHONUNBUFFERED": "1",
        "REMORA_JOB_ID": job.id,
        "REMORA_JOB_UID": job.uid,
        "REMORA_JOB_ATTEMPT": str(job.attempt),
        **(job.element.variables() if job.element else {}),
    }
    launch = Launch(
        directory=directory,
        env={**agent.child_environment(), **own, **_of_cluster(agent, job), **placement.env},
        worker_runtime_env=job.runtime_env or {},
        log=log,
        resumed=resumed,
        in_rays_directory=bool(shared) and settings.directory == RAYS and not job.private_cluster,
    )
    for prepare_job in agent.implementations("prepare_job", job):
        launch = _patched(launch, await prepare_job(job=job, launch=launch), prepare_job.plugin)
    launch = _as_placed(agent, job, launch, placement)

    stop_signal, grace_seconds = stop_terms(job, launch, settings)
    return TreeSpec(
        name=job.attempt_key,
        argv=["/bin/sh", "-c", job.entrypoint],
        env={**launch.env, "RAY_JOB_CONFIG_JSON_ENV_VAR": _ray_job_config(job, launch)},
        directory=launch.directory,
        log=log,
        stop_signal=stop_signal,
        grace_seconds=grace_seconds,
        deadline=deadline_of(job),
        log_limit=settings.max_log_size or None,
    )


def _of_cluster(agent: Agent, job: Job) -> dict[str, str]:
    if job.ray_address is None:
        return {}
    return {"RAY_ADDRESS": job.ray_address, **auth_variables(agent, job.ray_address)}


def _as_placed(agent: Agent, job: Job, launch: Launch, placement: Placement) -> Launch:
    """The variables of the job's cluster and reservation override its `env_vars`."""
    variables = (job.runtime_env or {}).get("env_vars") or {}
    binding = placement.devices(launch.env)
    if job.ray_address is None:
        # The workers of a Ray that the job starts for itself can have no more than the job.
        return _overridden(launch, binding, binding)
    binding |= thread_count(launch.env, job.resources.amounts if job.resources else {})
    binding |= {name: text for name, text in _of_cluster(agent, job).items() if name in variables}
    return _overridden(launch, binding, auth_variables(agent, job.ray_address))


def _overridden(launch: Launch, env: dict[str, str], of_workers: dict[str, str]) -> Launch:
    for_workers = dict(launch.worker_runtime_env)
    if given := for_workers.get("env_vars"):
        for_workers["env_vars"] = {name: of_workers.get(name, text) for name, text in given.items()}
    return replace(launch, env={**launch.env, **env}, worker_runtime_env=for_workers)


def _patched(launch: Launch, patch: object, plugin: str) -> Launch:
    if patch is None:
        return launch
    if not isinstance(patch, JobPatch) or not all(
        isinstance(text, str) for pair in patch.env.items() for text in pair
    ):
        problem = f"The plugin {plugin!r} did not return a JobPatch with text for variables."
        raise JobFailure(problem, START_FAILURE)
    for_workers = patch.worker_runtime_env
    return replace(
        launch,
        env={**launch.env, **patch.env},
        directory=patch.directory or launch.directory,
        worker_runtime_env=launch.worker_runtime_env if for_workers is None else for_workers,
        resumed=launch.resumed or patch.resumed,
    )


def _ray_job_config(job: Job, launch: Launch) -> str:
    """What `ray.init()` reads to give tasks the job's environment and to tie the driver to it."""
    links = {"job_submission_id": job.id, JOB_UID_KEY: job.uid}
    metadata = {"job_name": job.id, **(job.metadata or {}), **links}
    config = {"runtime_env": launch.worker_runtime_env, "metadata": metadata}
    return msgspec.json.encode(config).decode()
