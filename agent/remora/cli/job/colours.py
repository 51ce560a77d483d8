"""Ray colours its tracebacks, and a failed job's message quotes them."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def without_colours(text: str | None) -> str:
    """Printing would show the codes as text, like every other control character."""
    return _COLOUR.sub("", text or "")
