"""Finding calls to actors that wait for each other."""

from collections import defaultdict
from collections.abc import Sequence

from remora_plugins.inspect.tasks import Task


def find_cycle(unfinished: Sequence[Task]) -> list[Task]:
    """Return tasks of which each waits for the next, and the last for the first, which runs.

    A running task presumably waits for all of its own tasks. A queued call waits for any one of
    its actor's running calls to end.
    """
    children, calls = defaultdict(list), defaultdict(list)
    for task in unfinished:
        children[task.parent_id].append(task)
        if task.running and task.actor_id:
            calls[task.actor_id].append(task)

    def awaited(task: Task) -> list[Task]:
        if task.running:
            return [child for child in children[task.id] if child.id in stuck]
        ahead = calls[task.actor_id or ""] if task.state != "PENDING_ARGS_AVAIL" else []
        return ahead if all(call.id in stuck for call in ahead) else []

    stuck = {task.id: task for task in unfinished}
    while free := [id for id, task in stuck.items() if not awaited(task)]:
        for id in free:
            del stuck[id]

    if not stuck:
        return []
    # Each that is left waits for another that is left, so any path ends in a cycle.
    path: dict[str, Task] = {}
    task = next(iter(stuck.values()))
    while task.id not in path:
        path[task.id] = task
        task = awaited(task)[0]
    cycle = list(path.values())[list(path).index(task.id) :]
    return cycle if cycle[0].running else [*cycle[1:], cycle[0]]
