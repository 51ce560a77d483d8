"""Removing, by name, the placement groups that no job needs and no hold will release."""

import asyncio
import contextlib
import time

from remora.api import Agent, Cluster, Jobs, Unavailable
from remora_plugins.resources.capacity import ResourceSettings
from remora_plugins.resources.groups import GroupName, Groups, home_cluster

_SETTLE_SECONDS = 2


class Sweeper:
    """Every agent sweeps at its start, and after a change that it lost sight of.

    When a node dies, Ray moves its groups to other nodes, and their owner is not there to remove
    them. So the head's agent also sweeps at intervals. The others send nothing while idle.
    """

    def __init__(self, agent: Agent, groups: Groups, due: asyncio.Event) -> None:
        self._agent = agent
        self._groups = groups
        self._due = due

    async def run(self) -> None:
        interval = self._agent.settings(ResourceSettings).sweep_interval
        while True:
            self._due.clear()
            try:
                await self._sweep()
                node = await home_cluster(self._agent).local_node()
                again = node is None or node.is_head
            except Unavailable:
                again = True
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), interval if again else None)
                await asyncio.sleep(_SETTLE_SECONDS)

    async def _sweep(self) -> None:
        for group in (await self._groups.live.since(time.monotonic())).values():
            name = GroupName.parse(group.name)
            if name and await self._is_abandoned(name):
                await self._groups.remove(group.name, group.id)
                self._agent.log.info("Removed the abandoned reservation %s.", group.name)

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
        # Another agent's job may only not have been published yet.
        return name.creator == agent.id and known is None
