"""Summing the facts up as an `Inspection`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from remora.api import redact_urls
from remora.api.provisional import (
    ActorCounts,
    Inspection,
    ObjectStoreUse,
    RunningTask,
    TaskCounts,
    plain_amounts,
)
from remora_plugins.inspect.causes import conclude
from remora_plugins.inspect.facts import Facts
from remora_plugins.inspect.failures import group_failures
from remora_plugins.inspect.ray_facts import RayFacts
from remora_plugins.inspect.tasks import Tasks
from remora_plugins.inspect.waiting import find_waits

T = TypeVar("T")

_MOST_NAMES = 50
_LONGEST_RUNNING = 10
_LATEST_FAILURES = 5


def report(facts: Facts) -> Inspection:
    job, ray, missing = facts.job, facts.ray, list(facts.missing)
    basics = Inspection(
        id=facts.id,
        time=facts.time,
        status=job.status,
        message=job.message,
        entrypoint=job.entrypoint,
        node=facts.node,
        start_time=job.start_time,
        end_time=job.end_time,
        last_output_time=facts.last_output,
        last_progress_time=ray.last_progress,
        drivers=[driver.id for driver in ray.drivers],
        processes=facts.processes,
        missing=missing,
    )
    if facts.only_processes:
        return basics

    def cut(rows: Sequence[T], most: int, what: str) -> list[T]:
        if len(rows) > most:
            missing.append(f"Only {most} of {len(rows):,} kinds of {what} are listed.")
        return list(rows[:most])

    waits = find_waits(facts)
    cause, conclusion = conclude(facts, waits)
    return replace(
        basics,
        tasks=_task_counts(ray.tasks),
        running=_longest_running(ray),
        waiting=cut([wait.shown for wait in waits], _MOST_NAMES, "waits"),
        failures=cut(group_failures(ray.tasks.rows, ray.drivers), _LATEST_FAILURES, "failures"),
        actors=cut(_actor_counts(ray), _MOST_NAMES, "actors"),
        object_stores=_object_stores(ray),
        cause=cause,
        conclusion=conclusion,
    )


def _task_counts(tasks: Tasks) -> list[TaskCounts]:
    """Names with unfinished tasks come first. The last row has all that is in no other."""
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    read = Counter[tuple[str | None, str]]((task.name, task.state) for task in tasks.rows)
    for (name, state), count in (read + tasks.unread).items():
        counts[name][state] = count
    unnamed = counts.pop(None, Counter())
    active = {task.name for task in tasks.rows if not task.ended}
    names = sorted(counts, key=lambda name: (name not in active, -counts[name].total(), name))
    rows = [TaskCounts(name=name, states=dict(counts[name])) for name in names[:_MOST_NAMES]]
    rest = sum((counts[name] for name in names[_MOST_NAMES:]), unnamed)
    return [*rows, TaskCounts(name=None, states=dict(rest))] if rest else rows


def _longest_running(ray: RayFacts) -> list[RunningTask]:
    return [
        RunningTask(id=t.id, name=t.name, since=t.since, node=ray.node_name(t.node_id), pid=t.pid)
        for t in ray.running[:_LONGEST_RUNNING]
    ]


def _actor_counts(ray: RayFacts) -> list[ActorCounts]:
    groups = defaultdict(list)
    for actor in (each.actor for each in ray.actors):
        resources = tuple(sorted(plain_amounts(actor.resources).items()))
        groups[actor.state == "DEAD", actor.class_name, actor.state, resources].append(actor)
    rows = []
    for (_, name, state, resources), actors in sorted(groups.items()):
        last = max(actors, key=lambda actor: actor.end_time)
        rows.append(
            ActorCounts(
                name=name,
                state=state,
                count=len(actors),
                restarts=sum(actor.restarts for actor in actors),
                resources=dict(resources),
                death_cause=last.death_cause and redact_urls(last.death_cause)[-2000:],
            )
        )
    return rows


def _object_stores(ray: RayFacts) -> list[ObjectStoreUse]:
    sizes: dict[str, dict[str, int]] = defaultdict(dict)
    for row in ray.objects or ():
        if row.size > 0 and row.reference_type != "ACTOR_HANDLE":
            sizes[row.node_id][row.id] = row.size
    known = ray.objects is not None
    return [
        ObjectStoreUse(
            node=ray.node_name(id) or id,
            job_objects=len(sizes[id]) if known else None,
            job_bytes=sum(sizes[id].values()) if known else None,
            used_bytes=stats.store_used_bytes,
            size_bytes=stats.store_size_bytes,
            spilled_bytes=stats.spilled_bytes,
        )
        for id in ray.nodes
        if (stats := ray.stats.get(id))
    ]
