"""A job's processes on all nodes: its own tree, its drivers and its busy workers."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from remora.api import (
    Agent,
    Cluster,
    Node,
    NotFound,
    RayCluster,
    RayDriver,
    RemoraError,
    Tree,
    Unavailable,
)
from remora.api.provisional import JobProcess, agents_by_ray_node
from remora_plugins.inspect.best_effort import BestEffortReader
from remora_plugins.inspect.local_processes import MOST_PER_NODE, of_ray_jobs, of_tree
from remora_plugins.inspect.ray_facts import RayFacts

_MOST_NODES = 100
_PEER_SECONDS = 3


async def find_processes(
    agent: Agent,
    cluster: RayCluster | None,
    ray: RayFacts,
    own: Tree | None,
    reader: BestEffortReader,
) -> list[JobProcess]:
    """`own` is the job's tree, if that runs on this agent."""

    async def own_tree() -> list[JobProcess]:
        found = await of_tree(agent, root) if own and (root := own.root) else []
        return found if own and own.running else []  # Or its shim may have another tree by now.

    tree, nodes = await asyncio.gather(own_tree(), _of_nodes(agent, cluster, ray, reader))
    if any(len(found) >= MOST_PER_NODE for found in (tree, *nodes)):
        reader.note(f"Only the first {MOST_PER_NODE} processes of a node were read.")
    if any(process.name == "raylet" for process in tree):
        reader.note("The job has started a Ray of its own, whose tasks were not read.")
    drivers = {driver.pid for driver in ray.drivers if driver.alive}
    tree = [replace(p, role="driver") if p.imports_ray and p.pid in drivers else p for p in tree]
    in_tree = {(process.pid, process.start_time) for process in tree}
    return tree + [p for found in nodes for p in found if (p.pid, p.start_time) not in in_tree]


async def _of_nodes(
    agent: Agent, cluster: RayCluster | None, ray: RayFacts, reader: BestEffortReader
) -> list[list[JobProcess]]:
    if not (cluster and ray.living):
        return []
    known = _known_pids(ray)
    local = await reader.ask("this node's workers", cluster.local_node())
    beside = await reader.ask("other nodes' workers", agents_by_ray_node(agent)) or {}

    async def read(node_id: str) -> list[JobProcess]:
        pids = sorted(known[node_id])[:MOST_PER_NODE]
        if local and local.id == node_id:
            found = await of_ray_jobs(agent, cluster, ray.living, pids)
        else:
            try:
                found = await _ask_peer(agent, beside.get(node_id), ray.living, pids)
            except (Unavailable, asyncio.CancelledError):  # The time limit cancels it.
                ray.silent_agents.add(node_id)
                raise
        if len(found) < MOST_PER_NODE:
            for pid in sorted(_drivers_on(ray, node_id) - {process.pid for process in found}):
                reader.note(
                    f"The driver {pid} on {ray.node_name(node_id)!r} has just ended, is in "
                    "another container, or runs as another user than the agent."
                )
        return _with_roles(found, ray, node_id)

    # A node on which Ray knows of nothing may still have a worker that is starting.
    ids = sorted(ray.nodes, key=lambda id: not known[id])
    if len(ids) > _MOST_NODES:
        reader.note(f"The processes of only {_MOST_NODES} of {len(ids)} nodes were read.")
    names = {
        id: ray.node_name(id)
        for id in ids[:_MOST_NODES]
        if known[id] or id in beside or (local and local.id == id)
    }
    return list((await reader.ask_nodes("the processes", names, read)).values())


async def _ask_peer(
    agent: Agent, peer: Node | None, job_ids: list[str], pids: list[int]
) -> list[JobProcess]:
    if peer is None:
        raise NotFound("No agent runs beside that node.")
    query = {"job_id": job_ids, "pid": pids}
    try:
        found: list[JobProcess] = await agent.require(Cluster).get(
            peer, "/remora/v1/node/processes", query, list[JobProcess], wait=_PEER_SECONDS
        )
    except RemoraError as error:
        if error.code != "no_route":
            raise
        raise NotFound(
            "Its agent is of an older release, or has the plugin 'inspect' off."
        ) from None
    return found


def _known_pids(ray: RayFacts) -> dict[str | None, set[int]]:
    """Return the processes that Ray says work for the job, by node."""
    pids: dict[str | None, set[int]] = defaultdict(set)
    for driver in ray.drivers:
        if driver.alive:
            pids[_node_of(driver, ray)].add(driver.pid)
    for actor in (each.actor for each in ray.actors):
        if actor.state != "DEAD" and actor.pid:
            pids[actor.node_id].add(actor.pid)
    for task in ray.unfinished:
        # A worker that is stuck may never have reported the task, but its owner has.
        if worker := (ray.workers or {}).get(task.worker_id or ""):
            pids[worker.node_id].add(worker.pid)
        elif task.pid and ray.workers is None:
            pids[task.node_id].add(task.pid)
    return pids


def _node_of(driver: RayDriver, ray: RayFacts) -> str | None:
    # A driver's worker id is its job's id, filled up with ones.
    if worker := (ray.workers or {}).get(driver.id.ljust(56, "f")):
        return worker.node_id
    return next((id for id, node in ray.nodes.items() if node.ip == driver.node_ip), None)


def _drivers_on(ray: RayFacts, node_id: str) -> set[int]:
    return {d.pid for d in ray.drivers if d.alive and _node_of(d, ray) == node_id}


def _with_roles(found: list[JobProcess], ray: RayFacts, node_id: str) -> list[JobProcess]:
    """The node's agent calls each process that it set out from a worker."""
    drivers = _drivers_on(ray, node_id)
    registered = {w.pid for w in (ray.workers or {}).values() if w.node_id == node_id}
    started = _with_ancestors(found, registered)

    def role(process: JobProcess) -> str:
        if process.pid in drivers:
            return "driver"
        if process.role == "worker" and ray.workers is not None and process.pid not in started:
            return "starting"
        return "worker" if process.pid in registered else process.role

    return [replace(process, role=role(process)) for process in found]


def _with_ancestors(processes: list[JobProcess], pids: Iterable[int]) -> set[int]:
    """A worker may run below a wrapper, such as `uv run`."""
    found = set(pids)
    for process in reversed(processes):
        if process.pid in found:
            found.add(process.parent)
    return found
