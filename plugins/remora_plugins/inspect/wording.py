"""Pieces of sentences."""

import re
from collections.abc import Iterable, Mapping

from remora.api import format_size

_MOST_NAMED = 3
# A placement group makes a resource of its own out of each that it reserves.
_OF_GROUP = re.compile(r"_group_(?:\d+_)?[0-9a-f]{36}$")


def plain_amounts(resources: Mapping[str, float]) -> dict[str, float]:
    """Return resources under the names that the user asked for them by."""
    amounts = {_OF_GROUP.sub("", name): amount for name, amount in resources.items() if amount}
    return {name: amount for name, amount in amounts.items() if name != "bundle"}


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
