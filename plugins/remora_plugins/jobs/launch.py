"""Preparing one attempt: its directory, its variables, and what plugins add to them."""

import functools
import signal
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from remora.api import Agent, Hold, Job, JobFailure, JobPatch, Launch, TreeSpec
from remora.api.provisional import JOB_UID_KEY, Packages, remove_tree
from remora_plugins.jobs.outcomes import START_FAILURE
from remora_plugins.jobs.settings import JobSettings


def deadline_of(job: Job) -> float | None:
    """The deadline counts from submission, across the queue and every attempt, as in KubeRay."""
    seconds = job.policy.active_deadline_seconds
    return None if seconds is None else job.start_time / 1000 + seconds


def attempt_hold(agent: Agent, job: Job) -> Hold:
    """Stands for the attempt's processes and its directory, and says in which boot they began."""
    return Hold(agent.plugin, job.attempt_key, "attempt", _boot_id())


def began_before_a_reboot(agent: Agent, job: Job) -> bool:
    """Such an attempt may have run: shims do not wait for their records to reach the disk."""
    holds = agent.holds.held(plugin=agent.plugin, owner=job.attempt_key)
    return any(hold.key != _boot_id() for hold in holds)


@functools.cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


async def prepare(agent: Agent, job: Job, log: Path, reserved: Mapping[str, str]) -> TreeSpec:
    if job.runtime_env:
        agent.require(Packages)
    hold = attempt_hold(agent, job)
    if hold not in agent.holds.held(owner=job.attempt_key):
        await agent.holds.take([hold])
    directory = _directory(agent, job.attempt_key)
    if directory.exists():  # A restart has cut an earlier preparation short.
        await remove_tree(agent, directory)
    directory.mkdir(parents=True)

    env = agent.child_environment() | {
        "PYTHONUNBUFFERED": "1",
        "REMORA_JOB_ID": job.id,
        "REMORA_JOB_UID": job.uid,
        "REMORA_JOB_ATTEMPT": str(job.attempt),
        **({"RAY_ADDRESS": job.ray_address} if job.ray_address else {}),
        **reserved,
    }
    launch = Launch(directory=directory, env=env, worker_runtime_env=job.runtime_env or {}, log=log)
    for prepare_job in agent.implementations("prepare_job"):
        launch = _patched(launch, await prepare_job(job=job, launch=launch), prepare_job.plugin)

    settings = agent.settings(JobSettings)
    return TreeSpec(
        name=job.attempt_key,
        argv=["/bin/sh", "-c", job.entrypoint],
        env={**launch.env, "RAY_JOB_CONFIG_JSON_ENV_VAR": _ray_job_config(job, launch)},
        directory=launch.directory,
        log=log,
        stop_signal=signal.Signals[settings.stop_signal],
        grace_seconds=settings.stop_grace,
        deadline=deadline_of(job),
        log_limit=settings.max_log_size or None,
    )


async def clean_up(agent: Agent, attempt_key: str) -> None:
    await agent.trees.remove(attempt_key)
    await remove_tree(agent, _directory(agent, attempt_key))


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
    )


def _ray_job_config(job: Job, launch: Launch) -> str:
    """What `ray.init()` reads to give tasks the job's environment and to tie the driver to it."""
    links = {"job_submission_id": job.id, JOB_UID_KEY: job.uid}
    metadata = {"job_name": job.id, **(job.metadata or {}), **links}
    config = {"runtime_env": launch.worker_runtime_env, "metadata": metadata}
    return msgspec.json.encode(config).decode()


def _directory(agent: Agent, attempt_key: str) -> Path:
    return agent.state_dir / "work" / attempt_key
