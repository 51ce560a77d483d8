"""Telling the operator about mistakes that show only once there are several nodes."""

import asyncio
import contextlib

from remora.api import Agent, RayCluster, Unavailable
from remora.api.provisional import home_cluster
from remora_plugins.cluster.membership import Membership
from remora_plugins.cluster.own_node import OwnNode

_LOOPBACK_CHECK_SECONDS = 60


class SetupChecks:
    def __init__(self, agent: Agent, membership: Membership, own: OwnNode) -> None:
        self._agent = agent
        self._membership = membership
        self._ray_node = own.ray_node

    async def warn_of_loopback(self) -> None:
        """On loopback, look out for a second node, until there is one to warn about."""
        while self._membership.must_warn_of_loopback:
            with contextlib.suppress(Unavailable):
                await self._membership.others()
                home = home_cluster(self._agent)
                if home and sum(node.alive for node in await home.nodes()) > 1:
                    self._membership.warn_of_loopback()
            await asyncio.sleep(_LOOPBACK_CHECK_SECONDS)

    async def report_shared_ray_node(self) -> None:
        """Check at start-up, and whenever a raylet may have started on this machine."""
        while home := home_cluster(self._agent):
            await self._ray_node.refreshed.wait()
            self._ray_node.refreshed.clear()
            with contextlib.suppress(Unavailable):
                if self._ray_node.id:
                    await self._check_ray_node(home)

    async def _check_ray_node(self, home: RayCluster) -> None:
        nodes = {node.id: node for node in await home.nodes() if node.alive}
        own = nodes.get(self._ray_node.id or "")
        names = sorted(
            node.name for node in nodes.values() if own and node.hostname == own.hostname
        )
        if len(names) < 2:
            return
        rivals = [n for n in await self._membership.others() if n.ray_node_id == self._ray_node.id]
        for rival in await self._membership.probe(rivals, trust_heartbeats=False):
            if rival.state == "alive":
                self._agent.report(
                    f"this agent and the one at {rival.url} have taken the same Ray node, of the "
                    f"{len(names)} on this machine ({', '.join(names)}); start each Ray node and "
                    "its agent with the same --node-name"
                )
