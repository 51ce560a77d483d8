"""A job's failed tasks, by name and error."""

import re
from collections import defaultdict
from collections.abc import Iterable

from remora.api import redact_urls
from remora.api.provisional import TaskFailure
from remora_plugins.inspect.tasks import Task

_RAISED = re.compile(r"^([A-Za-z_][\w.]*)(?::|$)", re.M)


def group_failures(tasks: Iterable[Task]) -> list[TaskFailure]:
    """Return the latest first."""
    groups = defaultdict(list)
    for task in tasks:
        if task.state == "FAILED":
            groups[task.name, _error_name(task)].append(task)
    failures = []
    for (name, error), attempts in groups.items():
        last = max(attempts, key=lambda task: task.since or 0)
        message, count = redact_urls(last.error), len(attempts)
        failures.append(
            TaskFailure(name=name, count=count, time=last.since, error=error, message=message)
        )
    return sorted(failures, key=lambda failure: failure.time or 0, reverse=True)


def _error_name(task: Task) -> str:
    """Return the class of the task's own exception, or else Ray's word for what happened."""
    if task.error_type == "TASK_EXECUTION_EXCEPTION":
        # The class follows the traceback's last frame, and its message may have many lines.
        after_frames = task.error.rpartition('\n  File "')[2].partition("\n")[2] or task.error
        if raised := _RAISED.search(after_frames):
            return raised[1]
    return task.error_type or "UNKNOWN"
