"""A job's failed tasks, by name and error."""

from collections import defaultdict
from collections.abc import Iterable

from remora.api import RayDriver
from remora.api.provisional import TaskFailure
from remora_plugins.inspect.error_names import DRIVER_EXITED
from remora_plugins.inspect.tasks import Task

# Ray ends a driver's workers while it records the driver's end.
_ENDING_MS = 1000


def group_failures(tasks: Iterable[Task], drivers: Iterable[RayDriver] = ()) -> list[TaskFailure]:
    """Return the latest first. Tasks that only ended with their driver come last."""
    ends = {driver.id: driver.end_time for driver in drivers if not driver.alive}
    groups = defaultdict(list)
    for task in tasks:
        if task.state == "FAILED":
            error = DRIVER_EXITED if _ended_with(task, ends.get(task.job_id)) else task.error
            groups[task.name, error].append(task)
    failures = []
    for (name, error), attempts in groups.items():
        last, count = max(attempts, key=lambda task: task.since or 0), len(attempts)
        failures.append(
            TaskFailure(name=name, count=count, time=last.since, error=error, message=last.message)
        )
    return sorted(failures, key=lambda each: (each.error == DRIVER_EXITED, -(each.time or 0)))


def _ended_with(task: Task, driver_end: int | None) -> bool:
    """Of a plain task's worker, Ray's message says only that it got SIGTERM."""
    if not driver_end or task.error != "WORKER_DIED":
        return False
    return (task.since or 0) >= driver_end - _ENDING_MS * ("SIGTERM" in task.message)
