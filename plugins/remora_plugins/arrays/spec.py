"""Slurm's syntax for the indices of an array: `0-15`, `0,6,16-32`, `0-15:4` and `0-15%4`."""

import functools
import heapq
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from remora.api import BadRequest, PolicyKey

MAX_ELEMENTS = 100_000
MAX_INDEX = 2**32 - 1

_PART = re.compile(r"([0-9]+)(?:-([0-9]+)(?::([0-9]+))?)?")


@dataclass(frozen=True)
class Spec:
    """Iterates over the indices in ascending order. One that is named twice counts once."""

    ranges: tuple[range, ...]
    """Ordered by their first index."""
    limit: int | None

    def __iter__(self) -> Iterator[int]:
        if self._apart():
            return itertools.chain.from_iterable(self.ranges)
        return (index for index, _ in itertools.groupby(heapq.merge(*self.ranges)))

    def __contains__(self, index: object) -> bool:
        return any(index in each for each in self.ranges)

    def __len__(self) -> int:
        return sum(map(len, self.ranges)) if self._apart() else sum(1 for _ in self)

    def highest(self) -> int:
        return max(each[-1] for each in self.ranges)

    def _apart(self) -> bool:
        return all(one[-1] < other[0] for one, other in itertools.pairwise(self.ranges))


@functools.lru_cache(maxsize=4)
def parse_spec(text: str) -> Spec:
    """Raises `BadRequest`. The work depends on the length of the text, and not on its numbers."""
    indices, percent, limit = text.strip().partition("%")
    if indices.startswith("[") and indices.endswith("]"):
        indices = indices[1:-1]
    try:
        ranges = [_range(part.strip()) for part in indices.split(",")]
        at_once = _limit(limit.strip()) if percent else None
        if (named := sum(map(len, ranges))) > MAX_ELEMENTS:
            raise ValueError(f"it names {named:,} elements, and the limit is {MAX_ELEMENTS:,}")
    except ValueError as error:
        raise BadRequest(f"The array {_shown(text)} cannot be used: {error}.") from None
    return Spec(tuple(sorted(ranges, key=lambda each: each.start)), at_once)


def format_indices(indices: Iterable[int], most_parts: int | None = None) -> str:
    """Write ascending indices in the same syntax, with "..." for what passes `most_parts`."""
    parts: list[str] = []
    for _, pairs in itertools.groupby(enumerate(indices), key=lambda pair: pair[1] - pair[0]):
        if len(parts) == most_parts:
            return ",".join([*parts, "..."])
        run = [index for _, index in pairs]
        parts.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return ",".join(parts)


def _count(text: str) -> int:
    if not 1 <= int(text) <= MAX_ELEMENTS:
        raise ValueError
    return int(text)


COUNT = PolicyKey("remora/array-count", _count, f"a whole number from 1 to {MAX_ELEMENTS:,}")
"""What elements are told as their number, if they are a part of a larger array."""


def _range(part: str) -> range:
    match = _PART.fullmatch(part)
    if match is None:
        raise ValueError(
            f"{_shown(part)} is not an index, a range or a range with a step, as in 7,10-19,20-99:5"
        )
    first, last, step = _number(match[1]), _number(match[2] or match[1]), _number(match[3] or "1")
    if last < first:
        raise ValueError(f"the range {_shown(part)} ends before it begins")
    if not step:
        raise ValueError(f"the range {_shown(part)} has a step of 0")
    return range(first, last + 1, step)


def _limit(text: str) -> int:
    if not (text.isascii() and text.isdigit() and _number(text)):
        raise ValueError("a '%' must be followed by a number from 1 up, and nothing else")
    return _number(text)


def _number(digits: str) -> int:
    digits = digits.lstrip("0") or "0"
    if len(digits) > len(str(MAX_INDEX)) or int(digits) > MAX_INDEX:
        raise ValueError(f"{_shown(digits)} is above the limit of {MAX_INDEX:,} for a number")
    return int(digits)


def _shown(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}...")
