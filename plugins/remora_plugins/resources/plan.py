"""The queue's rule: going through the waiting jobs in order, who starts where, and who waits.

Every agent makes the plan for all the lines that it knows of, and carries out its own part.
"""

import heapq
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from remora.api.provisional import WaitCause
from remora_plugins.resources.lines import Line, Need, Waiter
from remora_plugins.resources.rooms import Fit, Room

DEPTH = 16
"""How many jobs of a line one plan looks at."""


class Start(NamedTuple):
    line: Line
    waiter: Waiter
    room: Room
    fit: Fit
    on_spare: bool


@dataclass
class Outlook:
    """For one of our own lines, as seen by its first job that gets no spare reservation."""

    open: list[Room]
    """Where it can have a new reservation without taking what an earlier job waits for."""
    cause: WaitCause | None = None
    """Why the first job that has no start must wait."""


@dataclass
class Plan:
    starts: list[Start] = field(default_factory=list)
    outlooks: dict[Need, Outlook] = field(default_factory=dict)
    """In the order of the queue."""
    stalled: list[str] = field(default_factory=list)
    """The jobs that still have room, and still do not use it."""


def make_plan(
    own: Sequence[Line], others: Sequence[Line], rooms: Sequence[Room], stalled: Container[str]
) -> Plan:
    """This uses up `rooms`. A job in `stalled` has had room for a while, and has not started."""
    plan, lines = Plan(), [*own, *others]
    fronts = [(line.waiters[0].rank, line.agent, index, 0) for index, line in enumerate(lines)]
    heapq.heapify(fronts)
    blocked_at: dict[int, int] = {}

    def go_on(index: int, position: int) -> None:
        line = lines[index]
        if position < min(len(line.waiters), DEPTH):
            heapq.heappush(fronts, (line.waiters[position].rank, line.agent, index, position))

    while fronts:
        _, _, index, position = heapq.heappop(fronts)
        line, is_own = lines[index], index < len(own)
        waiter, shape = line.waiters[position], line.need.shape
        large = [room for room in rooms if room.can_hold(shape)]
        usable = [room for room in large if not room.obstacle_to(line.need)]
        if index in blocked_at:
            roomy = [r for r in usable if r.holds_at_once(shape) > position - blocked_at[index]]
            for room in roomy:
                room.set_aside_for(line, waiter, stalled=False)
            if roomy and fronts:
                go_on(index, position + 1)
            continue
        with_slot = [room for room in usable if room.has_slot(waiter.rank)]
        fits = {room: fit for room in with_slot if (fit := room.fit(line, waiter))}
        best = min(fits, key=lambda room: _preference(room, line), default=None)
        has_spare = best is not None and best.spares[shape] > 0

        if is_own and not has_spare and line.need not in plan.outlooks:
            is_open = [r for r in with_slot if r in fits or not r.contested & shape.names]
            plan.outlooks[line.need] = Outlook(is_open)
        if best and waiter.key in stalled and not (is_own and has_spare):
            plan.stalled.append(waiter.key)
            if not is_own:
                continue  # Its agent knows something that we do not.
        elif best:
            plan.starts.append(Start(line, waiter, best, fits[best], best.take(shape, fits[best])))
            go_on(index, position + 1)
            continue

        if is_own:
            cause = "resources" if best else _cause(line.need, rooms, usable, with_slot)
            plan.outlooks[line.need].cause = cause
        for room in usable:
            room.set_aside_for(line, waiter, stalled=room in fits)
        # With one resource, what is set aside for the first job already leaves nothing over.
        if len(shape.amounts) > 1 and fronts:
            blocked_at[index] = position
            go_on(index, position + 1)
    return plan


def _preference(room: Room, line: Line) -> tuple[bool, int, bool, str]:
    return not room.spares[line.need.shape], room.running, room.agent != line.agent, room.id


def _cause(
    need: Need, rooms: Sequence[Room], usable: list[Room], with_slot: list[Room]
) -> WaitCause:
    its_only_node = [room for room in rooms if need.only and room.agent == need.only]
    if not any(room.can_hold(need.shape) for room in its_only_node or rooms):
        return "no_node"
    if not usable:
        return "no_agent"
    if not with_slot:
        return "slot"
    return "turn" if any(room.has_free(need) for room in with_slot) else "resources"
