"""Ray's live nodes, and the agent that would run a job on each."""

import msgspec

from remora.api import Agent, Cluster, Jobs, Node, RayNode
from remora_plugins.resources.groups import require_home

NO_AGENT = "it has no agent"


class ClusterView(msgspec.Struct, frozen=True, kw_only=True):
    ray_version: str
    nodes: list[RayNode]
    own_node: str | None
    agents: dict[str, str]
    """The id of each node's agent, by Ray's node id."""
    obstacles: dict[str, str]
    """Why a node cannot take a job, by Ray's node id."""


async def read_cluster_view(agent: Agent) -> ClusterView:
    home, cluster = require_home(agent), agent.find(Cluster)
    identity, own = await home.identity(), await home.local_node()
    nodes = [node for node in await home.nodes() if node.alive]
    peers = [peer for peer in await cluster.nodes() if peer.id != agent.id] if cluster else []

    peers.sort(key=lambda peer: peer.heartbeat_time)
    candidates = [(p.ray_node_id, p.id, _obstacle(p, agent.plugin)) for p in peers]
    if own:
        drained = agent.require(Jobs).drain_state().draining
        candidates.append((own.id, agent.id, "it is drained" if drained else None))
    agents: dict[str, str] = {}
    obstacles = {node.id: NO_AGENT for node in nodes}
    # Where a node has several agents, as after a reinstall, the latest working one wins.
    for node_id, agent_id, obstacle in sorted(candidates, key=lambda found: found[2] is None):
        if node_id and obstacle:
            obstacles[node_id] = obstacle
        elif node_id:
            agents[node_id] = agent_id
            obstacles.pop(node_id, None)
    return ClusterView(
        ray_version=identity.version,
        nodes=nodes,
        own_node=own.id if own else None,
        agents=agents,
        obstacles=obstacles,
    )


def _obstacle(peer: Node, own_plugin: str) -> str | None:
    if peer.state != "alive":
        return f"its agent is {peer.state}"
    if peer.draining:
        return "it is drained"
    for plugin in peer.plugins:
        if plugin.name in ("jobs", "bridge", own_plugin) and plugin.state != "running":
            return f"its agent's plugin {plugin.name!r} is {plugin.state}"
    return None
