"""Reading a job's tasks, in bounded memory however many it has."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import msgspec

from remora.api import RayCluster, redact_urls
from remora.api.provisional import (
    Filter,
    Listing,
    RayActorDetails,
    RayTask,
    RayTaskDetails,
    paced,
    release_of,
)
from remora_plugins.inspect.error_names import error_name

_MOST_AT_ONCE = 2000
# For each call the GCS goes through all of the job's tasks, which can take it a second.
_MOST_ROUNDS = 6
_MOST_COUNTS = 4
_LONGEST_NAME = 200
_LONGEST_ERROR = 2000


class Task(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What is needed of one attempt, without the message that it was decoded from."""

    id: str
    attempt: int
    name: str
    type: str
    state: str
    since: int | None
    """When it reached that state."""
    job_id: str
    parent_id: str
    actor_id: str | None
    group_id: str | None
    node_id: str | None
    worker_id: str | None
    pid: int | None
    resources: dict[str, float]
    selector: dict[str, str]
    runtime_env: str
    """As JSON."""
    error: str
    """The name of what it failed with."""
    message: str

    @property
    def running(self) -> bool:
        return self.state.startswith("RUNNING")

    @property
    def ended(self) -> bool:
        return self.state in ("FINISHED", "FAILED")


@dataclass
class Tasks:
    rows: list[Task] = field(default_factory=list)
    unread: Counter[tuple[str | None, str]] = field(default_factory=Counter)
    """How many more there are, by name and state. The name None has the rest of a state."""
    uncounted: int = 0
    """How many more an older Ray has, in states that are not known."""
    dropped: int = 0
    """How many Ray has forgotten. It forgets finished ones first."""


async def read_tasks(cluster: RayCluster, job_ids: Sequence[str]) -> Tasks:
    tasks = Tasks()
    rounds = _MOST_ROUNDS if await _filters_by_state(cluster) else 0
    for job_id in job_ids:
        await _read_job(cluster, job_id, _MOST_AT_ONCE // len(job_ids), rounds, tasks)
    # One that has moved on between two calls was read twice.
    tasks.rows = list({(task.id, task.attempt): task for task in tasks.rows}.values())
    return tasks


async def _read_job(cluster: RayCluster, id: str, limit: int, rounds: int, tasks: Tasks) -> None:
    """Ray cuts off the oldest tasks, which are those that run.

    So each round leaves out the commonest state, whose count is what the total then drops by.
    """
    filters = [Filter("job_id", id)]
    found = await cluster.state.tasks(*filters, limit=limit)
    tasks.dropped += found.dropped
    while found.truncated and found.rows and len(filters) <= rounds:
        [(state, _)] = Counter(row.state for row in found.rows).most_common(1)
        sample, before = await decode(r for r in found.rows if r.state == state), _total(found)
        filters.append(Filter("state", state, equal=False))
        found = await cluster.state.tasks(*filters, limit=limit)
        tasks.rows += sample
        tasks.unread += {(None, state): before - _total(found) - len(sample)}
    tasks.rows += await decode(found.rows)
    tasks.uncounted += found.truncated


async def count_by_name(cluster: RayCluster, tasks: Tasks) -> None:
    """Give names to as many of the unread tasks as a few calls can."""
    read = Counter((task.job_id, task.name, task.state) for task in tasks.rows)
    cut = (key for key, _ in read.most_common() if tasks.unread[None, key[2]])
    for job_id, name, state in islice(cut, _MOST_COUNTS):
        filters = Filter("job_id", job_id), Filter("name", name), Filter("state", state)
        more = _total(await cluster.state.tasks(*filters, limit=1)) - read[job_id, name, state]
        named = min(max(more, 0), tasks.unread[None, state])
        tasks.unread += {(name, state): named, (None, state): -named}


def _total(found: Listing[RayTask]) -> int:
    return len(found.rows) + found.truncated


async def decode(rows: Iterable[RayTask]) -> list[Task]:
    return [_task(row) async for row in paced(rows)]


def selector_of(details: RayTaskDetails | RayActorDetails) -> dict[str, str]:
    """Return the labels that a node must have. With others to fall back on, it need have none."""
    return {} if (details.fallback_strategy or {}).get("options") else details.label_selector


def _task(row: RayTask) -> Task:
    details = row.details()
    runtime_env = (details.runtime_env_info or {}).get("serialized_runtime_env", "")
    message = (details.error_message or "").strip()
    return Task(
        id=row.id,
        attempt=row.attempt,
        name=row.name[:_LONGEST_NAME],
        type=row.type,
        state=row.state,
        since=details.times.get(row.state, row.created),
        job_id=row.job_id,
        parent_id=row.parent_id,
        actor_id=row.actor_id,
        group_id=row.placement_group_id,
        node_id=row.node_id,
        worker_id=row.worker_id,
        pid=row.worker_pid,
        resources=details.resources,
        selector=selector_of(details),
        runtime_env=sys.intern(runtime_env),  # Thousands of tasks share one long text.
        # Both need the whole text: a cut can take the exception's class, or the start of a URL.
        error=error_name(row.error_type, message),
        message=redact_urls(message)[-_LONGEST_ERROR:],
    )


async def _filters_by_state(cluster: RayCluster) -> bool:
    version = (cluster.last_identity or await cluster.identity()).version
    return release_of(version) >= (2, 41)
