"""What each node has free, and what waits, as the GCS tells autoscalers."""

from typing import Any

from remora.api.provisional import RayDemand, RayNodeUsage, RayUsage
from remora_plugins.gcs.state.client import GcsClient
from remora_plugins.gcs.wire import enum_name, mapping


async def read(gcs: GcsClient) -> RayUsage:
    reply = await gcs.call("GetClusterStatus", proto="autoscaler", listing=True)
    cluster, autoscaler = reply.cluster, reply.autoscaler
    launching = [each.node_type for each in autoscaler.launching for _ in range(each.count)]
    return RayUsage(
        nodes=[_node(row) for row in cluster.nodes],
        waiting=[
            RayDemand(resources=mapping(demand.request.resources), count=demand.count)
            for demand in cluster.waiting
        ],
        waiting_groups=[_bundles(gang) for gang in cluster.waiting_groups],
        starting_nodes=[*launching, *(each.node_type for each in autoscaler.starting)],
    )


def _node(row: Any) -> RayNodeUsage:
    return RayNodeUsage(
        node_id=row.id.hex(),
        status=enum_name(row, "state"),
        node_type=row.node_type,
        total=mapping(row.total),
        available=mapping(row.available),
    )


def _bundles(gang: Any) -> list[dict[str, float]]:
    bundles = gang.choices[0].bundles if gang.choices else gang.bundles
    return [mapping(bundle.resources) for bundle in bundles]
