"""Counting tasks, actors and objects by kind, for `ray summary`."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from remora.api.provisional import RayActorDetails, RayObject, RayTask
from remora_plugins.state.columns import OBJECTS
from remora_plugins.state.rows import Row
from remora_plugins.state.version import Version

_MIB = 2**20


def task_totals(tasks: Sequence[RayTask]) -> Row:
    types = Counter(task.type for task in tasks)
    return {
        "total_tasks": types["NORMAL_TASK"],
        "total_actor_tasks": types["ACTOR_TASK"],
        "total_actor_scheduled": types["ACTOR_CREATION_TASK"],
    }


def of_tasks(tasks: Sequence[RayTask], version: Version) -> Row:
    summary: Row = {}
    for task in tasks:
        name = (version >= (2, 57) and task.name) or task.function
        if name not in summary:
            counts: Counter[str] = Counter()
            summary[name] = {"func_or_class_name": name, "type": task.type, "state_counts": counts}
        summary[name]["state_counts"][task.state] += 1
    return {"summary": summary, **task_totals(tasks), "summary_by": "func_name"}


def of_actors(actors: Sequence[RayActorDetails]) -> Row:
    states: dict[str, Counter[str]] = defaultdict(Counter)
    for details in actors:
        states[details.actor.class_name][details.actor.state] += 1
    summary = {name: {"class_name": name, "state_counts": states[name]} for name in states}
    return {"summary": summary, "total_actors": len(actors), "summary_by": "class"}


def of_objects(objects: Sequence[RayObject], version: Version) -> Row:
    with_attempts = version >= OBJECTS.added_in["attempt_number"]
    by_site = defaultdict(list)
    for each in objects:
        by_site[each.call_site or "disabled"].append(each)
    return {
        "summary": {site: _of_site(found, with_attempts) for site, found in by_site.items()},
        "total_objects": len(objects),
        "total_size_mb": _size(objects),
        "callsite_enabled": "disabled" not in by_site,
        "summary_by": "callsite",
    }


def _of_site(objects: Sequence[RayObject], with_attempts: bool) -> Row:
    attempts = Counter(str(each.attempt + 1) for each in objects)
    return {
        "total_objects": len(objects),
        "total_size_mb": _size(objects),
        "total_num_workers": len({(each.ip, each.pid) for each in objects}),
        "total_num_nodes": len({each.ip for each in objects}),
        "task_state_counts": Counter(each.task_state for each in objects),
        **({"task_attempt_number_counts": attempts} if with_attempts else {}),
        "ref_type_counts": Counter(each.reference_type for each in objects),
    }


def _size(objects: Sequence[RayObject]) -> float:
    return sum(each.size for each in objects if each.size > 0) / _MIB
