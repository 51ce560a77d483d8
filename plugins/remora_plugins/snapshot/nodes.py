"""The `nodes` section: every agent as it last reported itself, or at least this one."""

import asyncio

import msgspec

from remora.api import (
    Agent,
    Cluster,
    Implementation,
    Jobs,
    Machine,
    Node,
    Partial,
    SnapshotNode,
    now_ms,
)
from remora_plugins.snapshot.parts import Parts


async def collect_nodes(agent: Agent) -> Partial:
    parts = Parts(agent)
    own, others = await asyncio.gather(_this_node(agent, parts), other_nodes(agent, parts, "peers"))
    for node in others:
        if node.state == "unreachable":
            parts.stale[node.name] = f"The agent on {node.name} does not answer."
    nodes = sorted([own, *others], key=lambda node: (node.name, node.id))
    return parts.around([_view(node) for node in nodes])


async def other_nodes(agent: Agent, parts: Parts, part: str) -> list[Node]:
    if agent.store.shared:
        async with parts.optional(part):
            return [node for node in await agent.require(Cluster).nodes() if node.id != agent.id]
    return []


async def _this_node(agent: Agent, parts: Parts) -> Node:
    report = {}

    async def ask(hook: Implementation) -> None:
        async with parts.optional(f"reports.{hook.plugin}"):
            report[hook.plugin] = await hook()

    await asyncio.gather(*map(ask, agent.implementations("node_report")))
    status, jobs = agent.status(), agent.find(Jobs)
    return Node(
        id=agent.id,
        name=agent.node_name,
        url=agent.url,
        version=status.version,
        start_time=status.start_time,
        heartbeat_time=now_ms(),
        draining=bool(jobs and jobs.drain_state().draining),
        plugins=status.plugins,
        report=report,
    )


def _view(node: Node) -> SnapshotNode:
    reports = dict(node.report)
    try:
        machine = msgspec.convert(reports.pop("machine", None), Machine, from_attributes=True)
    except msgspec.ValidationError:
        machine = None  # Its plugin is off, or of a release that we cannot read.
    return SnapshotNode(
        id=node.id,
        name=node.name,
        url=node.url,
        version=node.version,
        state=node.state,
        state_message=node.state_message,
        start_time=node.start_time,
        heartbeat_time=node.heartbeat_time,
        draining=node.draining,
        ray_node_id=node.ray_node_id,
        machine=machine,
        plugins=node.plugins,
        reports=reports,
    )
