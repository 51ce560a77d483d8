"""The cluster's nodes by type. Ray's autoscaler exports them only with prometheus-client."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from remora.api import Metric, RayCluster, RayIdentity

_RESOURCES = ("CPU", "GPU", "TPU")


class _Report(msgspec.Struct):
    active_nodes: dict[str, int] = {}
    pending_launches: dict[str, int] = {}
    # Each row has a node's address, and then its type.
    pending_nodes: list[list[Any]] = []
    failed_nodes: list[list[Any]] = []
    pending_resources: dict[str, float] = {}


class _Load(msgspec.Struct):
    usage: dict[str, tuple[float, float]] = {}
    """What is used of each resource, and its total."""


class _Status(msgspec.Struct):
    autoscaler_report: _Report
    load_metrics_report: _Load


async def measure(cluster: RayCluster, identity: RayIdentity) -> list[Metric]:
    status = await _status_v1(cluster) or await _status_v2(cluster)
    report, usage = status.autoscaler_report, status.load_metrics_report.usage
    pending = Counter(report.pending_launches) + Counter(row[1] for row in report.pending_nodes)
    pending.update(dict.fromkeys(report.active_nodes, 0))
    failed = Counter(row[1] for row in report.failed_nodes)
    totals = {name: usage.get(name, (0, 0))[1] for name in _RESOURCES}
    coming = {name: report.pending_resources.get(name, 0) for name in _RESOURCES}

    def by(label: str, values: Mapping[str, float], name: str, help: str) -> list[Metric]:
        labels = {"SessionName": identity.session}
        if name.startswith("ray_"):
            labels["Version"] = identity.version
        return [Metric(name, n, help, labels=labels | {label: key}) for key, n in values.items()]

    return [
        *by("NodeType", report.active_nodes, "autoscaler_active_nodes", "Nodes that are up."),
        *by("NodeType", pending, "autoscaler_pending_nodes", "Nodes that are starting."),
        *by("NodeType", failed, "autoscaler_recently_failed_nodes", "Nodes that failed lately."),
        *by("resource", totals, "autoscaler_cluster_resources", "What the cluster has."),
        *by("resource", coming, "autoscaler_pending_resources", "What starting nodes will add."),
        *by("node_type", report.active_nodes, "ray_cluster_active_nodes", "Nodes that are up."),
        *by("node_type", +pending, "ray_cluster_pending_nodes", "Nodes that are starting."),
        *by("node_type", failed, "ray_cluster_failed_nodes", "Nodes that failed lately."),
    ]


async def _status_v1(cluster: RayCluster) -> _Status | None:
    """The first autoscaler also runs on a cluster that was started by hand."""
    stored = await cluster.kv_get("", "__autoscaling_status")
    try:
        return msgspec.json.decode(stored or b"", type=_Status)
    except msgspec.DecodeError:
        return None


async def _status_v2(cluster: RayCluster) -> _Status:
    usage = await cluster.state.usage()
    nodes = [node for node in usage.nodes if node.status != "DEAD"]
    active = Counter(node.node_type or f"node_{node.node_id}" for node in nodes)
    totals = {name: (0.0, sum(node.total.get(name, 0.0) for node in nodes)) for name in _RESOURCES}
    return _Status(_Report(active, Counter(usage.starting_nodes)), _Load(totals))
