"""The profiles of tasks in Chrome's trace format: a process for each node, a thread per worker."""

from collections.abc import Iterable, Iterator

from remora.api.provisional import RayTask
from remora_plugins.state.rows import Row

# The colour that Ray's timeline gives each kind of span, by the trace viewer's name for it.
_COLOURS = {
    "task": "rail_response",
    "task:deserialize_arguments": "rail_load",
    "task:execute": "rail_animation",
    "task:store_outputs": "rail_idle",
    "submit_task": "background_memory_dump",
    "ray.get": "good",
    "ray.put": "terrible",
    "ray.wait": "vsync_highlight_color",
    "worker_idle": "cq_build_abandoned",
    "wait_for_function": "detailed_memory_dump",
    "fetch_and_run_function": "detailed_memory_dump",
    "register_remote_function": "detailed_memory_dump",
}


def trace_events(tasks: Iterable[RayTask]) -> Iterator[Row]:
    nodes: dict[str, int] = {}
    workers: dict[tuple[int, str], int] = {}
    for task in tasks:
        profile = task.details().profile
        if profile.get("component_type") not in ("worker", "driver"):
            continue
        worker = f"{profile['component_type']}:{profile['component_id']}"
        for span in profile["events"]:
            pid = nodes.setdefault(profile["node_ip_address"], len(nodes))
            tid = workers.setdefault((pid, worker), len(workers))
            yield _span(task, span) | {"pid": pid, "tid": tid}
    for ip, pid in nodes.items():
        yield _title("process_name", f"Node {ip}", pid, None)
    for (pid, worker), tid in workers.items():
        yield _title("thread_name", worker, pid, tid)


def _span(task: RayTask, span: Row) -> Row:
    kind, extra = span["event_name"], span["extra_data"]
    return {
        "ph": "X",
        "cat": kind,
        "name": extra.get("name", kind),
        "ts": span["start_time"] * 1000,
        "dur": span["end_time"] * 1000 - span["start_time"] * 1000,
        "cname": _COLOURS.get(str(extra.get("cname", kind)), "generic_work"),
        "args": extra
        | {
            "task_id": task.id,
            "job_id": task.job_id,
            "attempt_number": task.attempt,
            "func_or_class_name": task.function,
            "actor_id": task.actor_id,
        },
    }


def _title(kind: str, title: str, pid: int, tid: int | None) -> Row:
    return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": title}}
