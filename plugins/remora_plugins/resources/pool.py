"""This agent's placement groups: those that Ray has yet to place, spare ones, and those in use.

A hold covers each group all the time: at first one of its own, and then that of the job that uses
it. When that job ends, the release of its hold waits until the next job's hold is on disk.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from remora.api import Agent, Hold, RayPlacementGroup, Unavailable
from remora.api.provisional import Placement
from remora_plugins.resources.bundles import Request
from remora_plugins.resources.groups import HOLD_KIND, GroupName, Groups, node_of
from remora_plugins.resources.lines import Need, Shape

_RETRY_SECONDS = 1.0


@dataclass(eq=False)
class Group:
    name: str
    shape: Shape
    need: Need | None = None
    """The line that it was asked for, until a job has used it."""
    request: Request | None = None
    asking: asyncio.Task[None] | None = None
    node: str | None = None
    changed: float = 0.0
    """When it was last asked for, placed, or given up by a job."""
    owner: str | None = None
    """The attempt that has it."""
    here: bool = False
    """Whether that attempt runs on this node, and Ray still has the group here."""
    on_disk: bool = False
    """Whether that attempt's hold is."""
    has_own_hold: bool = False
    placement: Placement | None = None

    @property
    def spare(self) -> bool:
        return bool(self.node and not self.owner)


class Pool:
    def __init__(self, agent: Agent, groups: Groups, wake: Callable[[], None]) -> None:
        self._agent = agent
        self._groups = groups
        self._wake = wake
        self._settled = asyncio.Event()
        self.unused: dict[str, Group] = {}
        """By name: the spare groups, and those that are not placed yet."""
        self.in_use: dict[str, Group] = {}
        """By attempt."""
        self.all: dict[str, Group] = {}
        self.own_node: str | None = None

    async def ask(self, group: Group, request: Request) -> None:
        """Have Ray place a group that is `add`ed and has no node yet."""
        if not group.has_own_hold:
            group.has_own_hold = True
            await self._agent.holds.take([self._own_hold(group)])
        node = await self._groups.place(group.name, request.bundle, request.selector)
        group.request, group.node, group.changed = request, node, time.monotonic()

    def add(self, group: Group) -> None:
        self.all[group.name] = group
        if group.owner:
            self.in_use[group.owner] = group
        else:
            self.unused[group.name] = group

    def assign(self, group: Group, attempt_key: str) -> None:
        del self.unused[group.name]
        group.owner, group.here, group.need = attempt_key, group.node == self.own_node, None
        self.in_use[attempt_key] = group

    async def record(self, group: Group) -> None:
        """Put an `assign`ment on disk."""
        holds = self._agent.holds
        assert group.owner
        if not group.on_disk:
            await holds.take([Hold(self._agent.plugin, group.owner, HOLD_KIND, group.name)])
            group.on_disk = True
            self._note_settled()
        if group.has_own_hold:
            await holds.release([], moved=[self._own_hold(group)])
            group.has_own_hold = False

    def give_back(self, attempt_key: str) -> None:
        """Keep an attempt's group as a spare, or else leave it to its holds."""
        if (group := self.in_use.pop(attempt_key, None)) is None:
            return
        name = GroupName.parse(group.name)
        if group.here and self.own_node and name and name.pooled:
            group.owner, group.on_disk, group.changed = None, False, time.monotonic()
            group.node = group.node or self.own_node
            self.unused[group.name] = group
        else:
            self._forget(group)
        self._wake()

    def drop(self, group: Group) -> None:
        """Remove an unused group now, since its holds would take a tenth of a second longer."""

        async def remove() -> None:
            try:
                await self._groups.remove(group.name)
            except Unavailable:
                pass  # The release of its hold keeps trying.
            finally:
                self._forget(group)

        del self.unused[group.name]
        self._agent.spawn(remove())

    async def still_needs(self, hold: Hold) -> bool:
        """For a released hold: wait until another job's covers its group, or none will."""
        group = self.all.get(hold.key)
        if group and group.owner == hold.owner:
            self.give_back(hold.owner)
        while (group := self.all.get(hold.key)) and not group.on_disk:
            await self._settled.wait()
        return group is not None

    def observe(self, live: Mapping[str, RayPlacementGroup], began: float) -> None:
        """Take in a listing that began at that time."""
        for group in [*self.unused.values(), *self.in_use.values()]:
            if group.asking or group.changed > began:
                continue
            listed = live.get(group.name)
            node = node_of(listed) if listed else None
            if group.owner:
                group.here = group.here and node is not None and node == self.own_node
            elif group.node and group.node != node:
                self.drop(group)
            elif node and not group.node:
                group.node, group.changed = node, time.monotonic()
            elif listed is None:
                group.request = None  # The head was replaced, or someone removed the group.

    def _forget(self, group: Group) -> None:
        del self.all[group.name]
        self._note_settled()
        if group.has_own_hold:
            self._agent.spawn(self._release_own_hold(group))

    async def _release_own_hold(self, group: Group) -> None:
        while True:
            try:
                return await self._agent.holds.release([group.name])
            except Unavailable:
                await asyncio.sleep(_RETRY_SECONDS)

    def _own_hold(self, group: Group) -> Hold:
        return Hold(self._agent.plugin, group.name, HOLD_KIND, group.name)

    def _note_settled(self) -> None:
        self._settled.set()
        self._settled = asyncio.Event()
