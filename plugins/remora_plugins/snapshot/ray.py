"""The sections that come from Ray's GCS. With no Ray cluster they are empty, not missing."""

from collections import defaultdict

from msgspec.structs import asdict, replace

from remora.api import (
    Agent,
    Partial,
    RayActor,
    RayCluster,
    RayPlacementGroup,
    SnapshotCluster,
    SnapshotRay,
    redact_runtime_env,
)
from remora.api.provisional import home_cluster
from remora_plugins.snapshot.partial import PartialBuilder


async def collect_cluster(agent: Agent) -> Partial:
    parts = PartialBuilder(agent)
    ray = await parts.from_ray("ray", _describe)
    return parts.around(SnapshotCluster(served_by=agent.id, store=agent.status().store, ray=ray))


async def collect_actors(agent: Agent) -> list[RayActor]:
    home = home_cluster(agent)
    actors = await home.actors() if home else []
    actors = sorted(actors, key=lambda a: (a.state == "DEAD", -a.start_time, a.id))
    return [replace(a, runtime_env=redact_runtime_env(a.runtime_env) or {}) for a in actors]


async def collect_placement_groups(agent: Agent) -> list[RayPlacementGroup]:
    home = home_cluster(agent)
    groups = await home.placement_groups() if home else []
    return sorted(groups, key=lambda group: (group.state == "REMOVED", group.id))


async def _describe(home: RayCluster) -> SnapshotRay:
    identity = await home.identity()
    nodes = sorted(await home.nodes(), key=lambda n: (not n.alive, n.start_time, n.id))
    resources: dict[str, float] = defaultdict(float)
    for node in nodes:
        for name, amount in node.resources.items() if node.alive else ():
            resources[name] += amount
    return SnapshotRay(address=home.address, resources=resources, nodes=nodes, **asdict(identity))
