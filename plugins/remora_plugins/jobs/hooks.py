"""Calling the plugins' hooks about a job, each with its own rule for errors."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from remora.api import Agent, Hold, Job, PluginError, RemoraError, Unavailable, encode_json
from remora.api.provisional import Packages, Reservations, exhaustion
from remora_plugins.jobs.policies import KEYS, policy_keys_in
from remora_plugins.jobs.queue import needs_scheduler

_LONGEST_PAUSE_SECONDS = 15.0
_OWN_KEYS = {key.name for key in KEYS.values()}


async def annotated(agent: Agent, job: Job) -> Job:
    for hook in agent.implementations("annotate_job", job):
        if (value := await hook(job=job)) is not None:
            # As JSON, so that the record is the same before a restart and after one.
            plain = msgspec.json.decode(encode_json(value))
            job = replace(job, annotations=job.annotations | {hook.plugin: plain})
    return job


async def accept_job(agent: Agent, job: Job) -> list[Hold]:
    if job.runtime_env:
        agent.require(Packages)
    if needs_scheduler(agent, job):
        agent.require(Reservations)
    hooks = agent.implementations("accept_job", job)
    return [hold for hook in hooks for hold in await hook(job=job) or ()]


def may_hold_back(agent: Agent, job: Job) -> bool:
    return bool(agent.implementations("before_queue", job))


async def before_queue(agent: Agent, job: Job, explain: Callable[[str], None]) -> None:
    pause = 0.5
    while True:
        try:
            _check_plugins_of_keys(agent, job)
            for hook in agent.implementations("before_queue", job):
                explain(f"The job waits for the plugin {hook.plugin!r}.")
                await hook(job=job, explain=explain)
            return
        except Unavailable as error:
            explain(f"The job waits. {error}")
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)


async def after_attempt(
    agent: Agent, job: Job, directory: Path, explain: Callable[[str], None]
) -> str:
    """Return a line for the job's message about each plugin that has failed."""
    failures = ""
    for hook in agent.implementations("after_attempt", job):
        explain(f"The entrypoint has ended, and {hook.plugin!r} is at work on it.")
        try:
            await hook(job=job, attempt=job.attempts[-1], directory=directory)
        except RemoraError as error:
            if exhaustion(error):
                raise
            if not isinstance(error, PluginError):  # That is reported already.
                hook.report(f"after_attempt failed for {job.id!r}: {error}")
            failures += f"\nThe plugin {hook.plugin!r} failed to work on its results."
    return failures


def _check_plugins_of_keys(agent: Agent, job: Job) -> None:
    """After a restart, the plugin that would hold the job back may be off or have failed."""
    if keys := policy_keys_in(job.metadata).keys() - _OWN_KEYS:
        running = {plugin.name for plugin in agent.status().plugins if plugin.state == "running"}
        declared = {c.item.name for c in agent.contributions("policy_keys") if c.plugin in running}
        if missing := keys - declared:
            raise Unavailable(f"Its key {min(missing)!r} needs a plugin that is not running.")
