"""A short name for what a task failed with. Browsers see it, so it is no word of the message."""

import re

DRIVER_EXITED = "DRIVER_EXITED"

# The class follows the traceback's last frame and its source, which are indented.
_AFTER_FRAME = re.compile(r'^  File ".*\n(?:[ \t].*\n)*+([A-Za-z_][\w.<>]*)(?::|$)', re.M)
# Ray keeps only the end of a long text, which may have no frame left.
_LIKE_A_CLASS = re.compile(r"\n([A-Za-z_][\w.]*(?:Error|Exception)): ")
# A driver's worker id is its job's id, filled up with ones.
_ENDED_WITH_DRIVER = re.compile(r"^Job finishes \(\w+\) as driver exits|\b[0-9a-f]{8}f{48}\b")


def error_name(error_type: str | None, message: str) -> str:
    """Return the class of the task's own exception, or else Ray's word for what happened."""
    if error_type == "TASK_EXECUTION_EXCEPTION":
        if names := _AFTER_FRAME.findall(message) or _LIKE_A_CLASS.findall(message)[:1]:
            return str(names[-1])
    elif _ENDED_WITH_DRIVER.search(message):
        return DRIVER_EXITED
    return error_type or "UNKNOWN"
