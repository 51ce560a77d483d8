"""Ray's live nodes, the agent that would run a job on each, and what else uses them."""

import re
import time
from collections import Counter
from collections.abc import Mapping

import msgspec

from remora.api import Agent, Cluster, Node, RayNode, RayPlacementGroup
from remora.api.provisional import require_home
from remora_plugins.resources.amounts import in_units
from remora_plugins.resources.demands import Demand
from remora_plugins.resources.exchange import takes_part
from remora_plugins.resources.groups import GroupName, Groups
from remora_plugins.resources.reasons import DRAINED, NO_AGENT

_MADE_BY_A_GROUP = re.compile(r"(?P<resource>.+)_group_(?P<bundle>[0-9]+_)?(?P<id>[0-9a-f]{36})")


class ClusterView(msgspec.Struct, frozen=True, kw_only=True):
    """The mappings are by Ray's node id, and amounts are in `units`."""

    began: float
    ray_version: str
    nodes: list[RayNode]
    own_node: str | None
    peers: dict[str, Node]
    obstacles: dict[str, str]
    """Why a node cannot take a job."""
    groups: dict[str, RayPlacementGroup]
    available: dict[str, Counter[str]]
    used_by_ray: dict[str, Counter[str]]
    """What is taken, and not by any agent's reservation."""
    demands: set[Demand]
    """What Ray's own tasks, actors and placement groups wait for."""


async def read_cluster_view(agent: Agent, groups: Groups) -> ClusterView:
    began, home, cluster = time.monotonic(), require_home(agent), agent.find(Cluster)
    identity = await home.identity()
    nodes = [node for node in await home.nodes() if node.alive]
    own = await home.local_node()
    others = [peer for peer in await cluster.nodes() if peer.id != agent.id] if cluster else []
    usage, live = await home.state.usage(), await groups.live.now()

    # Where a node has several agents, as after a reinstall, the latest working one wins.
    others.sort(key=lambda peer: (not _obstacle(agent, peer), peer.heartbeat_time))
    peers = {p.ray_node_id: p for p in others if p.ray_node_id not in (None, own and own.id)}
    obstacles = {
        node.id: _obstacle(agent, peers[node.id]) if node.id in peers else NO_AGENT
        for node in nodes
        if not (own and node.id == own.id)
    }

    demands = {Demand.of([demand.resources]) for demand in usage.waiting}
    for group in live.values():
        name = GroupName.parse(group.name)
        if group.state != "CREATED" and not (name and name.pooled):
            demands.add(Demand.of_group(group))
    available = {node.node_id: in_units(node.available) for node in usage.nodes}
    return ClusterView(
        began=began,
        ray_version=identity.version,
        nodes=nodes,
        own_node=own.id if own and own.alive else None,
        peers={id: peer for id, peer in peers.items() if id},
        obstacles={id: obstacle for id, obstacle in obstacles.items() if obstacle},
        groups=live,
        available=available,
        used_by_ray={
            node.node_id: _used_by_ray(in_units(node.total), available[node.node_id], live)
            for node in usage.nodes
        },
        demands=demands,
    )


def _used_by_ray(
    total: Counter[str], available: Counter[str], live: Mapping[str, RayPlacementGroup]
) -> Counter[str]:
    """A node's figures trail the list of groups, so they must themselves say what groups hold."""
    used = total - available
    for name, amount in total.items():
        if made := _MADE_BY_A_GROUP.fullmatch(name):
            del used[name]
            if not (made["bundle"] or made["id"] in live):  # Ours are there by name.
                used[made["resource"]] -= amount
    return +used


def _obstacle(agent: Agent, peer: Node) -> str | None:
    if peer.state != "alive":
        return f"its agent is {peer.state}"
    # An agent that takes part in the exchange tells of a drain itself, and sooner.
    if peer.draining and not takes_part(agent, peer):
        return DRAINED
    for plugin in peer.plugins:
        if plugin.name in ("jobs", "bridge", agent.plugin) and plugin.state != "running":
            return f"its agent's plugin {plugin.name!r} is {plugin.state}"
    return None
