"""Finding the log that a request means, and the agent that can read it."""

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from remora.api import Agent, BadRequest, Cluster, Job, Jobs, NotFound, NotSupported, RayNode
from remora.api.provisional import is_loopback
from remora_plugins.state.home import require_home
from remora_plugins.state.log_directory import LogDirectory

JOB_LOG = re.compile(r"job-driver-(.+)\.log")


class NodeQuery(msgspec.Struct, frozen=True):
    node_id: str | None = None
    node_ip: str | None = None


class LogQuery(NodeQuery, frozen=True):
    filename: str | None = None
    submission_id: str | None = None
    actor_id: str | None = None
    task_id: str | None = None
    pid: Annotated[int, msgspec.Meta(ge=1, le=2**31)] | None = None
    suffix: Literal["out", "err"] = "out"
    lines: Annotated[int, msgspec.Meta(ge=-1, le=2**62)] = 1000
    filter_ansi_code: bool = False


@dataclass(frozen=True)
class Peer:
    agent_id: str


def job_log_name(submission_id: str) -> str:
    return f"job-driver-{submission_id}.log"


async def find_log(agent: Agent, query: LogQuery) -> Job | Path | Peer:
    if query.task_id:
        raise NotSupported("Remora keeps no records of tasks; ask for the worker's or actor's log.")
    if query.actor_id:
        return await _of_actor(agent, query.actor_id, query.suffix)
    if query.submission_id:
        return await _of_job(agent, query.submission_id)
    if not (query.pid or query.filename):
        raise BadRequest("The query needs a filename, a submission_id, an actor_id or a pid.")
    place = await find_directory(agent, query)
    if isinstance(place, Peer):
        return place
    if not query.filename:
        return await asyncio.to_thread(place.worker_file, query.suffix, pid=query.pid)
    return own_job(agent, query.filename) or await asyncio.to_thread(place.file, query.filename)


def own_job(agent: Agent, filename: str) -> Job | None:
    """Our job logs are kept elsewhere, and appear under the names that Ray gives its own."""
    jobs, named = agent.find(Jobs), JOB_LOG.fullmatch(filename)
    return jobs.get(named[1]) if jobs and named else None


async def find_directory(agent: Agent, query: NodeQuery) -> LogDirectory | Peer:
    node = await _find_node(agent, query)
    local = await require_home(agent).local_node()
    if local and local.id == node.id:
        return LogDirectory(node.log_dir)
    cluster = agent.find(Cluster)
    peers = await cluster.nodes() if cluster else []
    beside = [peer for peer in peers if peer.ray_node_id == node.id and peer.id != agent.id]
    if not beside:
        raise NotFound(f"No agent runs beside the Ray node {node.id}, so its logs cannot be read.")
    return Peer(min(beside, key=lambda peer: peer.state != "alive").id)


async def _find_node(agent: Agent, query: NodeQuery) -> RayNode:
    wanted = query.node_id or query.node_ip
    if wanted is None:
        raise BadRequest("The query needs a node_id or a node_ip.")
    nodes = await require_home(agent).nodes()
    found = [node for node in nodes if wanted in (node.id, node.ip, node.hostname)]
    if not found and is_loopback(wanted):
        # By default the client sends the host of the GCS address, as it was typed.
        found = [node for node in nodes if node.is_head]
    if not found:
        raise NotFound(f"Ray has no node {wanted[:100]!r}.")
    # Nodes can share an address, and every agent must then choose the same one.
    return max(found, key=lambda node: (node.alive, node.is_head, node.start_time, node.id))


async def _of_actor(agent: Agent, id: str, suffix: str) -> Path | Peer:
    actors = await require_home(agent).actors()
    actor = next((actor for actor in actors if actor.id == id.lower()), None)
    if actor is None:
        raise NotFound(f"Ray has no actor {id[:100]!r}.")
    if not (actor.node_id and actor.worker_id):
        raise NotFound(f"The actor {actor.id} is {actor.state} and has no worker, so no log.")
    place = await find_directory(agent, NodeQuery(node_id=actor.node_id))
    if isinstance(place, Peer):
        return place
    return await asyncio.to_thread(place.worker_file, suffix, worker_id=actor.worker_id)


async def _of_job(agent: Agent, id: str) -> Job | Path | Peer:
    jobs = agent.require(Jobs)
    try:
        job = await jobs.resolve(id)
        return job if job.owner == agent.id else Peer(job.owner)
    except BadRequest:
        # A job of Ray's own dashboard has its log in Ray's directory. A plain driver has none.
        theirs = await jobs.details(id)
        if theirs.submission_id is None:
            raise
    if theirs.driver_node_id is None:
        raise NotFound(f"Job {id!r} has not started, so it has no log.")
    place = await find_directory(agent, NodeQuery(node_id=theirs.driver_node_id))
    if isinstance(place, Peer):
        return place
    return await asyncio.to_thread(place.file, job_log_name(theirs.submission_id))
