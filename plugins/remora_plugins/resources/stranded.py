"""Freeing the bundles that Ray loses track of.

Ray places a bundle in two steps, prepare and commit. If the group is removed between them, the GCS
never tells the raylet, which keeps the resources until it restarts. A waiting group may be placed
at any moment, so no removal can avoid that.
"""

import asyncio
import contextlib

from remora.api import Agent, Unavailable
from remora.api.provisional import RayGroupDetails, require_home
from remora_plugins.resources.capacity import ResourceSettings
from remora_plugins.resources.groups import GroupName

_DEBOUNCE_SECONDS = 1


def _removed_while_being_placed(details: RayGroupDetails) -> bool:
    """Such a group has a node, but Ray's latest try to place it has not been counted as done."""
    group, stats = details.group, details.stats
    if not (group.state == "REMOVED" and stats and any(b.node_id for b in group.bundles)):
        return False
    placed_ns = stats["creation_request_received_ns"]
    placed_ns += stats["end_to_end_creation_latency_us"] * 1000
    return bool(stats["scheduling_started_time_ns"] > placed_ns)


class StrandedBundles:
    """Looks at the agent's start and after changes to groups, so an idle agent sends nothing."""

    def __init__(self, agent: Agent, changed: asyncio.Event) -> None:
        self._agent = agent
        self._changed = changed
        self._retry_after = agent.settings(ResourceSettings).sweep_interval
        self._freed: set[str] = set()

    async def run(self) -> None:
        while True:
            self._changed.clear()
            retry_after = None
            try:
                await self._free()
            except Unavailable:
                retry_after = self._retry_after
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), retry_after)
                await asyncio.sleep(_DEBOUNCE_SECONDS)

    async def _free(self) -> None:
        home, outage = require_home(self._agent), None
        listed = filter(_removed_while_being_placed, await home.state.placement_groups())
        ours = {each.group.id: each.group for each in listed if GroupName.parse(each.group.name)}
        self._freed &= ours.keys()
        for id in ours.keys() - self._freed:
            try:
                await home.free_bundles(ours[id])
                self._freed.add(id)
            except Unavailable as error:
                outage = error  # Other nodes may still answer.
        if outage:
            raise outage
