"""How long a job may wait in the queue: by its own limit, the operator's, or the default."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from remora.api import Job, JobFailure, now_ms
from remora.api.provisional import Hindrance
from remora_plugins.jobs.outcomes import START_TIMEOUT
from remora_plugins.jobs.settings import JobSettings

_SHORTEST_EXTENSION_SECONDS = 1.0


def waiting_since(job: Job) -> int:
    made_at = job.element and job.element.made_at
    return job.waiting_since or job.retry_at or made_at or job.start_time


def has_start_timeout(job: Job) -> bool:
    own = job.policy.start_timeout_seconds
    return bool(job.resources if own is None else own)


@contextlib.asynccontextmanager
async def start_timeout(
    job: Job,
    settings: JobSettings,
    hindrance: Callable[[], Hindrance | None],
    slot_free_since: Callable[[], int | None],
) -> AsyncIterator[None]:
    """Raise `JobFailure` if the block takes too long. For a job that `has_start_timeout`."""
    loop, own = asyncio.get_running_loop(), job.policy.start_timeout_seconds
    fixed = own or settings.start_timeout
    limit = settings.infeasible_timeout if fixed is None else fixed
    last: Hindrance | None = None
    timer: asyncio.TimerHandle

    def seconds_until(since: int) -> float:
        return limit - (now_ms() - since) / 1000

    def check() -> None:
        nonlocal last, timer
        last = hindrance()
        cause = last.cause if last else None
        if own:
            since: int | None = waiting_since(job)
        elif fixed is None:
            since = last.since if last and cause == "no_node" else None
        else:
            # The operator's limit is on the wait for resources, and not on that for a slot.
            since = None if cause in ("slot", "drain") else slot_free_since()
        left = max(limit, _SHORTEST_EXTENSION_SECONDS) if since is None else seconds_until(since)
        if left > 0:
            timer = loop.call_later(left, check)
        else:
            timeout.reschedule(0)

    # After a restart the time may be up already, and the cause takes a moment to be known.
    first = max(seconds_until(waiting_since(job)), min(limit, _SHORTEST_EXTENSION_SECONDS))
    timer = loop.call_later(first, check)
    try:
        async with asyncio.timeout(None) as timeout:
            yield
    except TimeoutError:
        if not timeout.expired():
            raise
        missed = "get its resources" if job.resources else "start"
        problem = f"The job did not {missed} within {limit:g} s. {last.message if last else ''}"
        raise JobFailure(problem.strip(), START_TIMEOUT) from None
    finally:
        timer.cancel()
