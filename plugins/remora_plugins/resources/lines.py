"""Waiting jobs, in one line for each need. Only the front of a line is ever looked at."""

import bisect
import operator
from collections import defaultdict
from typing import Self

import msgspec

from remora.api import Resources
from remora.api.provisional import Rank
from remora_plugins.resources.amounts import UNITS_IN_ONE, units

# Past this many of one kind, lines are not looked at, so that a submit has a bounded cost.
_LINES_OF_A_KIND = 100

_rank = operator.attrgetter("rank")


class Shape(msgspec.Struct, frozen=True):
    """What a job asks for, in `units`. Jobs of one shape can use each other's reservations."""

    amounts: tuple[tuple[str, int], ...] = ()
    labels: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, wanted: Resources | None) -> Self:
        wanted = wanted or Resources()
        amounts = sorted((name, units(amount)) for name, amount in wanted.amounts.items())
        return cls(tuple(amounts), tuple(sorted(wanted.labels.items())))

    @property
    def names(self) -> frozenset[str]:
        return frozenset(name for name, _ in self.amounts)

    @property
    def resources(self) -> Resources:
        amounts = {name: amount / UNITS_IN_ONE for name, amount in self.amounts}
        return Resources(amounts=amounts, labels=dict(self.labels))


class Need(msgspec.Struct, frozen=True):
    shape: Shape
    only: str | None = None
    """The one agent that may run the job."""
    avoid: frozenset[str] = frozenset()
    """The agents that have lately refused it."""
    gpus: tuple[str, ...] | None = None
    """The job's own list of devices. If a node lacks one of them, it means that node's first N."""


class Waiter(msgspec.Struct, frozen=True):
    rank: Rank
    key: str
    """The job's `attempt_key`."""
    passes: int = 0
    """How many more jobs it lets go ahead."""


class Line(msgspec.Struct, frozen=True):
    agent: str
    need: Need
    waiters: list[Waiter]


class Lines:
    """This agent's lines. No change costs more than a search and a move within a list."""

    def __init__(self, agent_id: str) -> None:
        self._agent_id = agent_id
        self._lines: dict[Need, Line] = {}
        self._by_kind: dict[object, list[Line]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._lines)

    def __contains__(self, need: Need) -> bool:
        return need in self._lines

    def first(self) -> list[Line]:
        return [line for lines in self._by_kind.values() for line in lines[:_LINES_OF_A_KIND]]

    def front(self, need: Need, count: int) -> list[Waiter]:
        return self._lines[need].waiters[:count] if need in self._lines else []

    def add(self, need: Need, waiter: Waiter) -> None:
        line = self._take_out(need) or Line(self._agent_id, need, [])
        bisect.insort(line.waiters, waiter, key=_rank)
        self._put_back(line)

    def remove(self, need: Need, rank: Rank) -> None:
        line = self._take_out(need)
        assert line
        del line.waiters[bisect.bisect_left(line.waiters, rank, key=_rank)]
        self._put_back(line)

    def count_pass(self, line: Line, passed: Waiter) -> None:
        position = bisect.bisect_left(line.waiters, passed.rank, key=_rank)
        waiter = line.waiters[position]
        line.waiters[position] = msgspec.structs.replace(waiter, passes=waiter.passes - 1)

    def _take_out(self, need: Need) -> Line | None:
        if line := self._lines.pop(need, None):
            lines = self._by_kind[_kind(need)]
            del lines[bisect.bisect_left(lines, _front(line), key=_front)]
            if not lines:
                del self._by_kind[_kind(need)]
        return line

    def _put_back(self, line: Line) -> None:
        if line.waiters:
            self._lines[line.need] = line
            bisect.insort(self._by_kind[_kind(line.need)], line, key=_front)


def _kind(need: Need) -> object:
    return need.shape.names, need.shape.labels


def _front(line: Line) -> Rank:
    return line.waiters[0].rank
