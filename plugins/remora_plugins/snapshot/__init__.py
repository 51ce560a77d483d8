"""The snapshot server: the whole cluster in one answer, from the sections that plugins declare."""

from collections.abc import AsyncIterator, Iterable

from remora.api import (
    Agent,
    RayActor,
    RayPlacementGroup,
    Route,
    Section,
    Settings,
    SnapshotCluster,
    SnapshotJobs,
    SnapshotNode,
    hookimpl,
)
from remora_plugins.snapshot import activity, jobs, nodes, old_shape, own_routes, ray
from remora_plugins.snapshot.agents import Agents
from remora_plugins.snapshot.settings import SnapshotSettings
from remora_plugins.snapshot.sources import Sources

REMORA_API = 1


@hookimpl
def settings_type() -> type[Settings]:
    return SnapshotSettings


@hookimpl
def routes() -> Iterable[Route]:
    return [*own_routes.table, *old_shape.table, *activity.table]


@hookimpl
def snapshot_sections() -> Iterable[Section]:
    node_timestamps = ("heartbeat_time", "last_error_time")
    return [
        Section("cluster", ray.collect_cluster, SnapshotCluster),
        Section("nodes", nodes.collect_nodes, list[SnapshotNode], node_timestamps),
        Section("jobs", jobs.collect_jobs, SnapshotJobs),
        Section("actors", ray.collect_actors, list[RayActor]),
        Section("placement_groups", ray.collect_placement_groups, list[RayPlacementGroup]),
    ]


@hookimpl
async def lifespan(agent: Agent) -> AsyncIterator[None]:
    agent.provide(Sources, Sources(agent))
    agent.provide(Agents, Agents(agent))
    yield
