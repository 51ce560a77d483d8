"""Keeping as many groups waiting in Ray as the lines want, each for the nodes that it may use."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from remora.api import Agent, Job, RemoraError, Unavailable
from remora_plugins.resources.bundles import Request
from remora_plugins.resources.groups import GroupName, Groups
from remora_plugins.resources.lines import Need
from remora_plugins.resources.pool import Group, Pool

STEADY_SECONDS = 0.2
"""Changes that are undone within this time, as in a stream of short jobs, do not reach Ray."""

_POLL_SECONDS = 0.05
# Each try leaves a removed group, which the GCS keeps for good and sends with every listing.
_BETWEEN_TRIES_SECONDS = 0.03
_PAUSE_SECONDS = 1.0


class Order(NamedTuple):
    request: Request
    jobs: Sequence[Job]
    """One group is wanted for each, and named after it."""
    urgent: int
    """For how many of them there is room now."""
    for_new_nodes: Request
    """For the groups after those, or after the first. They are there for the autoscaler to see.

    They exclude today's nodes, so they take nobody's room, and need no change as the queue moves.
    """


class Orders:
    def __init__(
        self,
        agent: Agent,
        groups: Groups,
        pool: Pool,
        wake_in: Callable[[float], None],
        refuse: Callable[[Need, RemoraError], None],
    ) -> None:
        self._agent = agent
        self._groups = groups
        self._pool = pool
        self._wake_in = wake_in
        self._refuse = refuse
        self._requests: dict[Need, tuple[Request, float]] = {}
        """What each line wants, and since when."""
        self._paused_until: dict[Need, float] = {}
        self._polling: asyncio.Task[None] | None = None
        self.problem: str | None = None

    def follow(self, orders: Mapping[Need, Order]) -> None:
        now, earlier, self._requests = time.monotonic(), self._requests, {}
        self._paused_until = {need: t for need, t in self._paused_until.items() if t > now}
        by_need: dict[Need | None, list[Group]] = defaultdict(list)
        for group in self._pool.unused.values():
            by_need[group.need].append(group)
        for need, groups in by_need.items():
            wanted = len(orders[need].jobs) if need and need in orders else 0
            groups.sort(key=lambda group: not group.node)
            for group in groups[wanted:]:
                if not (group.node or group.asking):
                    self._pool.drop(group)
        for need, order in orders.items():
            request, since = earlier.get(need, (None, now))
            self._requests[need] = order.request, since if request == order.request else now
            self._fill(need, order, by_need[need], now)
        if not orders:
            self.problem = None

    def pause(self, need: Need) -> None:
        self._paused_until[need] = time.monotonic() + _PAUSE_SECONDS

    def _fill(self, need: Need, order: Order, groups: list[Group], now: float) -> None:
        if need in self._paused_until:
            self._wake_in(self._paused_until[need] - now)
            return
        for job in order.jobs[len(groups) :]:
            groups.append(Group(str(GroupName.new(self._agent, job)), need.shape, need))
            self._pool.add(groups[-1])
        unsteady_for = self._requests[need][1] + STEADY_SECONDS - now
        waiting = [group for group in groups[: len(order.jobs)] if not group.node]
        for position, group in enumerate(waiting):
            if group.asking:
                continue
            request = order.request if position < max(order.urgent, 1) else order.for_new_nodes
            # Ray tries a waiting group only once a second, and a new one at once.
            if position < order.urgent or group.request is None:
                same = group.request == request
                due_in = group.changed + _BETWEEN_TRIES_SECONDS - now if same else 0
            elif group.request != request:
                due_in = unsteady_for
            else:
                continue
            if due_in > 0:
                self._wake_in(due_in)
            else:
                self._ask(need, group, request)
        if 0 < order.urgent < len(waiting) and self._polling is None:
            self._polling = self._agent.spawn(self._poll())

    def _ask(self, need: Need, group: Group, request: Request) -> None:
        async def ask() -> None:
            try:
                await self._pool.ask(group, request)
                self.problem = None
            except Unavailable as error:
                self.problem, group.request = str(error), None
                self.pause(need)
            except RemoraError as error:
                self._refuse(need, error)
            finally:
                group.asking = None
                self._wake_in(0)

        group.asking = self._agent.spawn(ask())

    async def _poll(self) -> None:
        """Ray may give the room to another group of the line than the one that we ask for."""
        try:
            await asyncio.sleep(_POLL_SECONDS)
            began = time.monotonic()
            with contextlib.suppress(Unavailable):
                self._pool.observe(await self._groups.live.since(began), began)
        finally:
            self._polling = None
            self._wake_in(0)
