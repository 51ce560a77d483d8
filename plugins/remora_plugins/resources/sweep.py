"""Removing, by name, the placement groups that no job needs and no hold will release."""

import asyncio
import contextlib
import time

from remora.api import Agent, Cluster, Jobs, Unavailable
from remora_plugins.resources.capacity import ResourceSettings
from remora_plugins.resources.groups import GroupName, Groups, require_home

_DEBOUNCE_SECONDS = 2


class Sweeper:
    """Every agent sweeps at its start, and after a change whose result is unknown.

    When a node dies, Ray moves its groups to other nodes, and their owner is not there to remove
    them. So the head's agent also sweeps at intervals. The others send nothing while idle.
    """

    def __init__(self, agent: Agent, groups: Groups, due: asyncio.Event) -> None:
        self._agent = agent
        self._groups = groups
        self._due = due
        self._interval = agent.settings(ResourceSettings).sweep_interval
        self._unknown_since: dict[GroupName, float] = {}

    async def run(self) -> None:
        while True:
            self._due.clear()
            try:
                await self._sweep()
                node = await require_home(self._agent).local_node()
                again = node is None or node.is_head
            except Unavailable:
                again = True
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), self._interval if again else None)
                await asyncio.sleep(_DEBOUNCE_SECONDS)

    async def _sweep(self) -> None:
        live = await self._groups.live.now()
        self._unknown_since = {n: t for n, t in self._unknown_since.items() if str(n) in live}
        outage = None
        for group in live.values():
            name = GroupName.parse(group.name)
            try:
                if name and await self._is_abandoned(name):
                    await self._groups.remove(group.name, group.id)
                    self._agent.log.info("Removed the abandoned reservation %s.", group.name)
            except Unavailable as error:
                outage = error  # An unreachable owner must not end the sweep early.
        if outage:
            raise outage

    async def _is_abandoned(self, name: GroupName) -> bool:
        agent = self._agent
        jobs, cluster = agent.find(Jobs), agent.find(Cluster)
        if jobs is None or agent.holds.held(plugin=agent.plugin, key=str(name)):
            return False
        known = jobs.by_uid(name.uid)
        if known and known.owner == agent.id:
            return True
        job = await cluster.find(name.job_id) if cluster else None
        if job and job.uid == name.uid:
            return job.status.final or job.attempt > name.attempt
        if known is None and name.creator == agent.id:
            return True
        # Either it was deleted after its owner died, or it is new and not published yet.
        since = self._unknown_since.setdefault(name, time.monotonic())
        if cluster is None or time.monotonic() - since < self._interval:
            return False
        return any(node.id == name.creator for node in await cluster.nodes())
