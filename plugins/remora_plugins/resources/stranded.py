"""Freeing the bundles that Ray loses track of.

Ray places a bundle in two steps, prepare and commit. If the group is removed between them, the GCS
never tells the raylet, which keeps the resources until it restarts. A waiting group may be placed
at any moment, so no removal can avoid that.
"""

import asyncio
import contextlib

from remora.api import Agent, Unavailable
from remora.api.provisional import require_home
from remora_plugins.resources.capacity import ResourceSettings
from remora_plugins.resources.groups import GroupName

_DEBOUNCE_SECONDS = 1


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
        stranded = await home.state.stranded_groups()
        ours = {group.id: group for group in stranded if GroupName.parse(group.name)}
        self._freed &= ours.keys()
        for id in ours.keys() - self._freed:
            try:
                await home.free_bundles(ours[id])
                self._freed.add(id)
            except Unavailable as error:
                outage = error  # Other nodes may still answer.
        if outage:
            raise outage
