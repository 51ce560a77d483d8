"""A job's failed tasks, by name and error."""

from collections import defaultdict
from collections.abc import Iterable

from remora.api.provisional import TaskFailure
from remora_plugins.inspect.error_names import DRIVER_EXITED
from remora_plugins.inspect.tasks import Task


def group_failures(tasks: Iterable[Task]) -> list[TaskFailure]:
    """Return the latest first. Tasks that only ended with their driver come last."""
    groups = defaultdict(list)
    for task in tasks:
        if task.state == "FAILED":
            groups[task.name, task.error].append(task)
    failures = []
    for (name, error), attempts in groups.items():
        last, count = max(attempts, key=lambda task: task.since or 0), len(attempts)
        failures.append(
            TaskFailure(name=name, count=count, time=last.since, error=error, message=last.message)
        )
    return sorted(failures, key=lambda each: (each.error == DRIVER_EXITED, -(each.time or 0)))
