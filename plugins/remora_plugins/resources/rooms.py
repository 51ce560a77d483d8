"""One node as a plan sees it: what it has free, and what is set aside for waiting jobs."""

import bisect
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from remora.api.provisional import Rank
from remora_plugins.resources.amounts import UNITS_IN_ONE
from remora_plugins.resources.lines import Line, Need, Shape, Waiter
from remora_plugins.resources.selectors import matches


class Claim(NamedTuple):
    """What is set aside for a job that cannot start yet or, with no line, for Ray's own work."""

    amounts: Mapping[str, int]
    gpus: Sequence[str] = ()
    line: Line | None = None
    waiter: Waiter | None = None


class Fit(NamedTuple):
    gpus: dict[str, int]
    passed: Sequence[Claim] = ()


@dataclass(eq=False, kw_only=True)
class Room:
    id: str
    name: str
    agent: str | None
    total: Mapping[str, int]
    labels: Mapping[str, str]
    free: Counter[str]
    """Spare reservations count as free, since any of them can be given back."""
    gpus: Counter[str] | None = None
    """What is free of each device. With Ray, that is not known."""
    slots: float = math.inf
    ahead: Sequence[Rank] = ()
    """The node's jobs that wait for nothing but a slot."""
    running: int = 0
    obstacle: str | None = None
    tells_of_slots: bool = True
    """An agent of the first release does not."""
    spares: Counter[Shape] = field(default_factory=Counter)
    contested: set[str] = field(default_factory=set)
    """The resources that earlier jobs wait for, or have yet to get from Ray."""
    _claims: list[Claim] = field(default_factory=list)
    _passes: Counter[str] = field(default_factory=Counter)

    def can_hold(self, shape: Shape) -> bool:
        large = all(self.total.get(name, 0) >= amount for name, amount in shape.amounts)
        return large and matches(dict(shape.labels), self.labels)

    def obstacle_to(self, need: Need) -> str | None:
        if need.only and need.only != self.agent:
            return "the job stays with the files of its earlier attempts, or has moved once already"
        if need.shape == Shape() and not (self.tells_of_slots or self.obstacle):
            return "its agent is of an earlier release"  # Nothing would limit how many it gets.
        return self.obstacle or ("its agent refused the job" if self.agent in need.avoid else None)

    def holds_at_once(self, shape: Shape) -> int:
        return min(self.total.get(name, 0) // amount for name, amount in shape.amounts)

    def is_kept_for_ray(self, shape: Shape) -> bool:
        return any(not claim.line and claim.amounts.keys() & shape.names for claim in self._claims)

    def has_slot(self, rank: Rank) -> bool:
        return self.slots > bisect.bisect_left(self.ahead, rank)

    def has_free(self, need: Need) -> bool:
        """Whether the job would fit if nothing were set aside."""
        return self._fit(need, ()) is not None

    def fit(self, line: Line, waiter: Waiter) -> Fit | None:
        if not self.has_free(line.need):
            return None
        if (gpus := self._fit(line.need, self._claims)) is not None:
            return Fit(gpus)
        yielding = [claim for claim in self._claims if self._yields(claim, line, waiter)]
        binding = [claim for claim in self._claims if not self._yields(claim, line, waiter)]
        gpus = self._fit(line.need, binding) if yielding else None
        return None if gpus is None else Fit(gpus, yielding)

    def take(self, shape: Shape, fit: Fit) -> bool:
        """Return whether the job gets a spare reservation."""
        self.free.subtract(dict(shape.amounts))
        if self.gpus is not None:
            self.gpus.subtract(fit.gpus)
        self.slots -= 1
        self.running += 1
        self._passes.update(claim.waiter.key for claim in fit.passed if claim.waiter)
        if not self.spares[shape]:
            self.contested |= shape.names
            return False
        self.spares[shape] -= 1
        return True

    def set_aside_for(self, line: Line, waiter: Waiter, *, stalled: bool) -> None:
        amounts, gpus = dict(line.need.shape.amounts), []
        if "GPU" in amounts and self.gpus is not None:
            count, _ = _devices(amounts.pop("GPU"))
            usable = [
                id for id in _usable(line.need, self.gpus) if id not in _gpus_of(self._claims)
            ]
            gpus = sorted(usable, key=self.gpus.__getitem__, reverse=True)[:count]
        elif "GPU" in amounts and stalled:
            # Enough is free and Ray does not place it, so that must be in fractions of devices.
            amounts["GPU"] = self.total["GPU"]
        self.set_aside(Claim(amounts, gpus, line, waiter))
        self.contested |= line.need.shape.names

    def set_aside(self, claim: Claim) -> None:
        self._claims.append(claim)
        self.contested.update(claim.amounts)

    def _yields(self, claim: Claim, line: Line, waiter: Waiter) -> bool:
        return bool(
            claim.line
            and claim.waiter
            and claim.line.agent == line.agent
            and claim.waiter.rank.negated_priority == waiter.rank.negated_priority
            and claim.waiter.passes > self._passes[claim.waiter.key]
            and claim.line.need.shape.names & line.need.shape.names
        )

    def _fit(self, need: Need, claims: Sequence[Claim]) -> dict[str, int] | None:
        """Return the share of each device that the job would get, or None if it does not fit."""
        for name, amount in need.shape.amounts:
            if self.free[name] - sum(claim.amounts.get(name, 0) for claim in claims) < amount:
                return None
        count, each = _devices(dict(need.shape.amounts).get("GPU", 0))
        if self.gpus is None or not count:
            return {}
        kept = _gpus_of(claims)
        roomy = [id for id in _usable(need, self.gpus) if self.gpus[id] >= each and id not in kept]
        # The fullest first, so that fractions share a device and leave whole ones free.
        chosen = sorted(roomy, key=self.gpus.__getitem__)[:count]
        return dict.fromkeys(chosen, each) if len(chosen) == count else None


def _devices(amount: int) -> tuple[int, int]:
    """Return how many GPUs an amount is on, and how much of each it takes."""
    each = min(amount, UNITS_IN_ONE)
    return amount // each if each else 0, each


def _usable(need: Need, gpus: Mapping[str, int]) -> Sequence[str]:
    if need.gpus and set(need.gpus) <= gpus.keys():
        return need.gpus
    return list(gpus)[: len(need.gpus or gpus)]


def _gpus_of(claims: Sequence[Claim]) -> set[str]:
    return {id for claim in claims for id in claim.gpus}
