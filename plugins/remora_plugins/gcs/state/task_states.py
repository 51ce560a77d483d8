"""The names of a task's states, whose numbers have changed between releases."""

import functools

from remora_plugins.gcs.wire import Release, proto


@functools.cache
def state_names(release: Release) -> dict[int, str]:
    """Return them by number, in the order in which a task passes them."""
    message = "TaskStates" if release >= (2, 39) else "TaskStatesBefore2_39"
    return {number: name for name, number in proto("task_states").messages[message].State.items()}
