"""Pieces of sentences."""

from collections.abc import Iterable, Mapping

from remora.api import format_size
from remora.api.provisional import plain_amounts

_MOST_NAMED = 3


def amounts(resources: Mapping[str, float]) -> str:
    parts = (
        f"{format_size(amount)} of {name}" if name.endswith("memory") else f"{amount:.10g} {name}"
        for name, amount in sorted(plain_amounts(resources).items())
    )
    return listed(parts) or "a place"


def counted(count: int, noun: str, name: str) -> str:
    """Return "the task 'f'" or "3 tasks 'f'"."""
    return f"the {noun} {name!r}" if count == 1 else f"{count:,} {noun}s {name!r}"


def listed(items: Iterable[str], conjunction: str = "and") -> str:
    parts = list(items)
    if len(parts) > _MOST_NAMED + 1:
        parts[_MOST_NAMED:] = [f"{len(parts) - _MOST_NAMED:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
