"""What workers have reported to the GCS about their tasks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from remora.api.provisional import Filter, Listing, RayTask, RayTaskDetails, paced, without_colours
from remora_plugins.gcs.state import task_filters
from remora_plugins.gcs.state.client import MAX_ROWS, GcsClient
from remora_plugins.gcs.state.task_states import state_names
from remora_plugins.gcs.wire import (
    Release,
    enum_name,
    json_object,
    mapping,
    optional,
    optional_id,
    proto,
    text,
)


async def read(
    gcs: GcsClient, filters: Sequence[Filter], limit: int, drivers: bool
) -> Listing[RayTask]:
    release = await gcs.release()
    sent, complete = task_filters.encode(filters, drivers, release)
    asked = limit if complete else MAX_ROWS
    reply = await gcs.call("GetTaskEvents", proto="tasks", listing=True, limit=asked, filters=sent)
    tasks = [_task(encoded, release) async for encoded in paced(reply.tasks)]
    if complete:
        lost = max(reply.dropped_or_truncated - reply.truncated, 0)
        return Listing(tasks, truncated=reply.truncated, dropped=lost)
    found = [task async for task in paced(tasks) if _passes(task, filters)]
    cut = max(len(found) - limit, 0)
    return Listing(found[:limit], truncated=cut, dropped=reply.dropped_or_truncated)


def _passes(task: RayTask, filters: Sequence[Filter]) -> bool:
    return all(each.accepts(getattr(task, each.column.removeprefix("task_"))) for each in filters)


def _task(encoded: bytes, release: Release) -> RayTask:
    row = proto("tasks").messages["Task"].FromString(encoded)
    spec, progress = row.spec, row.progress
    times = _times(progress, release)
    state, type = next(reversed(times), "NIL"), enum_name(spec, "type")
    name, function = spec.name, spec.function
    if type == "ACTOR_TASK" and name == function and progress.actor_repr_name:
        name = f"{progress.actor_repr_name}.{name.rpartition('.')[2]}"
    failed = state == "FAILED" and progress.HasField("error")
    return RayTask(
        id=row.id.hex(),
        attempt=row.attempt,
        name=name,
        function=function,
        type=type,
        state=state,
        created=times.get("PENDING_ARGS_AVAIL"),
        job_id=row.job_id.hex(),
        parent_id=spec.parent_id.hex(),
        actor_id=optional_id(spec.actor_id),
        placement_group_id=optional_id(spec.placement_group_id),
        node_id=optional_id(progress.node_id),
        worker_id=optional_id(progress.worker_id),
        worker_pid=progress.worker_pid or None,
        error_type=enum_name(progress.error, "type") if failed else None,
        language=enum_name(spec, "language"),
        debugger_paused=optional(progress, "debugger_paused"),
        details=partial(_details, encoded, release),
    )


def _times(progress: Any, release: Release) -> dict[str, int]:
    names = state_names(release)
    if release >= (2, 32):
        reached = progress.nanoseconds
        return {name: reached[n] // 1_000_000 for n, name in names.items() if n in reached}
    fields = ((name, getattr(progress, name.lower(), 0)) for name in names.values())
    return {name: nanoseconds // 1_000_000 for name, nanoseconds in fields if nanoseconds}


def _details(encoded: bytes, release: Release) -> RayTaskDetails:
    row = proto("tasks").messages["Task"].FromString(encoded)
    spec, progress = row.spec, row.progress
    times = _times(progress, release)
    failed = "FAILED" in times and progress.HasField("error")
    return RayTaskDetails(
        times=times,
        resources=mapping(spec.resources),
        label_selector=mapping(spec.label_selector),
        error_message=without_colours(text(progress.error.message)) if failed else None,
        call_site=optional(spec, "call_site"),
        log=optional(progress, "log"),
        runtime_env_info=optional(spec, "runtime_env_info"),
        fallback_strategy=optional(spec, "fallback_strategy"),
        profile=_profile(row.profile) if row.HasField("profile") else {},
    )


def _profile(profile: Any) -> dict[str, Any]:
    return {
        "component_type": profile.component_type,
        "component_id": profile.component_id.hex(),
        "node_ip_address": profile.node_ip,
        "events": [
            {
                "event_name": span.name,
                "start_time": span.start_nanoseconds / 1e6,
                "end_time": span.end_nanoseconds / 1e6,
                "extra_data": json_object(span.extra_json),
            }
            for span in profile.spans
        ],
    }
