"""Removing, by name, the placement groups that no job needs and no hold will release."""

import asyncio
import contextlib
import time

from remora.api import (
    Agent,
    Cluster,
    JobQuery,
    Jobs,
    JobStatus,
    Node,
    RayPlacementGroup,
    RemoraError,
    Unavailable,
)
from remora.api.provisional import require_home
from remora_plugins.resources.capacity import ResourceSettings
from remora_plugins.resources.exchange import takes_part
from remora_plugins.resources.groups import GroupName, Groups, node_of
from remora_plugins.resources.pool import Pool

_DEBOUNCE_SECONDS = 2


class Sweeper:
    """Every agent sweeps at its start, and after a change whose result is unknown.

    When a node dies, Ray moves its groups to other nodes, and their owner is not there to remove
    them. So the head's agent also sweeps at intervals. The others send nothing while idle.
    """

    def __init__(self, agent: Agent, groups: Groups, pool: Pool, due: asyncio.Event) -> None:
        self._agent = agent
        self._groups = groups
        self._pool = pool
        self._due = due
        self._interval = agent.settings(ResourceSettings).sweep_interval
        self._unknown_since: dict[GroupName, float] = {}

    def own_names(self) -> set[str]:
        held = self._agent.holds.held(plugin=self._agent.plugin)
        return {*self._pool.all, *(hold.key for hold in held if GroupName.parse(hold.key))}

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
        outage, cluster, own = None, self._agent.find(Cluster), self.own_names()
        names = (name for name in map(GroupName.parse, live.keys() - own) if name)
        suspects = {name: live[str(name)] for name in names}
        nodes = await cluster.nodes() if cluster and suspects else []
        agents = [node for node in nodes if node.id != self._agent.id]
        for name, group in suspects.items():
            try:
                if await self._is_abandoned(name, group, agents):
                    await self._groups.remove(group.name, group.id)
                    self._agent.log.info("Removed the abandoned reservation %s.", group.name)
            except RemoraError as error:
                outage = Unavailable(
                    str(error)
                )  # An unreachable owner must not end the sweep early.
        if outage:
            raise outage

    async def _is_abandoned(
        self, name: GroupName, group: RayPlacementGroup, agents: list[Node]
    ) -> bool:
        if name.pooled:
            unwanted = await self._nobody_has(name, node_of(group), agents)
            # If it has been placed since the listing, an agent that we did not ask may have it.
            latest = (await self._groups.live.now()).get(group.name) if unwanted else None
            unwanted = bool(latest and node_of(latest) == node_of(group))
        else:
            unwanted = await self._job_is_over(name, agents)
        # Last, because a job may have brought it here meanwhile.
        return unwanted and group.name not in self.own_names()

    async def _nobody_has(self, name: GroupName, node_id: str | None, agents: list[Node]) -> bool:
        """A group is with the agent that asked for it or, after a hand-over, with its node's."""
        creator = [agent for agent in agents if agent.id == name.agent_id]
        on_node = [agent for agent in agents if node_id and agent.ray_node_id == node_id]
        own = await require_home(self._agent).local_node()
        if name.agent_id == self._agent.id and own and own.id == node_id:
            on_node = []  # These are our predecessors, to whom we hand nothing.
        # In this order, because the receiver has a group before the sender gives it up.
        for peer in (peer for peer in [*creator, *on_node] if peer.state != "dead"):
            if peer.state != "alive" or await self._may_have(peer, name):
                return False
        return bool(creator) or name.agent_id == self._agent.id or await self._is_forgotten(name)

    async def _may_have(self, peer: Node, name: GroupName) -> bool:
        if takes_part(self._agent, peer):
            cluster = self._agent.require(Cluster)
            return str(name) in await cluster.call(peer, "reservations", None, list[str])
        # An agent of the first release gets such a group only with a job that is handed to it.
        query = JobQuery(status=(JobStatus.PENDING, JobStatus.RUNNING), node=peer.name, limit=1000)
        page = await self._agent.require(Jobs).page(query)
        unsure = peer.id == name.agent_id or page.warning or page.next_cursor
        return bool(unsure or any(job.handed_from for job in page.jobs))

    async def _is_forgotten(self, name: GroupName) -> bool:
        """An agent that is not listed may instead run without the plugin `cluster`."""
        try:
            await self._agent.require(Cluster).node(name.agent_id)
        except RemoraError as error:
            return error.code == "agent_dead"
        return False

    async def _job_is_over(self, name: GroupName, agents: list[Node]) -> bool:
        """For a group of the first release, which belongs to the job that it names."""
        agent = self._agent
        jobs, cluster = agent.find(Jobs), agent.find(Cluster)
        if jobs is None:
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
        waited = time.monotonic() - since >= self._interval
        return waited and any(node.id == name.creator for node in agents)
