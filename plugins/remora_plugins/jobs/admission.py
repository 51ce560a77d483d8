"""Letting plugins keep a stored job out of the queue."""

import asyncio
from collections.abc import Callable

from remora.api import Agent, BadRequest, Job, Unavailable
from remora_plugins.jobs.policies import KEYS, parse_policy

_LONGEST_PAUSE_SECONDS = 15.0
_OWN_KEYS = {key.name for key in KEYS.values()}


async def wait_for_plugins(agent: Agent, job: Job, explain: Callable[[str], None]) -> None:
    pause = 0.5
    while True:
        try:
            await _check_plugins_of_keys(agent, job)
            for before_queue in agent.implementations("before_queue"):
                explain(f"The job waits for the plugin {before_queue.plugin!r}.")
                await before_queue(job=job, explain=explain)
            return
        except Unavailable as error:
            explain(f"The job waits. {error}")
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)


async def _check_plugins_of_keys(agent: Agent, job: Job) -> None:
    """After a restart, the plugin that would hold the job back may be off or have failed."""
    metadata = {key: text for key, text in (job.metadata or {}).items() if key not in _OWN_KEYS}
    try:
        await parse_policy(agent, metadata)
    except BadRequest as error:
        raise Unavailable(f"It needs a plugin that is not running. {error}") from None
