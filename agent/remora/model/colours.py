"""Ray colours its tracebacks and notices, which reach logs, tasks' errors and jobs' messages."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def without_colours(text: str | None) -> str:
    return _COLOUR.sub("", text or "")
