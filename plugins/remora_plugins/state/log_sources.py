"""Finding the log that a request means, and the agent that can read it."""

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from remora.api import Agent, BadRequest, Job, Jobs, NotFound, RayNode
from remora.api.provisional import Filter, agents_by_ray_node, is_loopback, require_home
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
    attempt_number: Annotated[int, msgspec.Meta(ge=0)] = 0
    pid: Annotated[int, msgspec.Meta(ge=1, le=2**31)] | None = None
    suffix: Literal["out", "err"] = "out"
    lines: Annotated[int, msgspec.Meta(ge=-1, le=2**62)] = 1000
    filter_ansi_code: bool = False
    download_filename: str | None = None


@dataclass(frozen=True)
class Peer:
    agent_id: str


@dataclass(frozen=True)
class Excerpt:
    """The part of a worker's log that one task wrote. A task that still runs has no end."""

    path: Path
    start: int
    end: int | None


def job_log_name(submission_id: str) -> str:
    return f"job-driver-{submission_id}.log"


async def find_log(agent: Agent, query: LogQuery) -> Job | Path | Excerpt | Peer:
    if query.task_id:
        return await _of_task(agent, query.task_id, query.attempt_number, query.suffix)
    if query.actor_id:
        return await _of_actor(agent, query.actor_id, query.suffix)
    if query.submission_id:
        return await _of_job(agent, query.submission_id)
    if not (query.pid or query.filename):
        raise BadRequest(
            "The query needs a filename, a submission_id, an actor_id, a task_id or a pid."
        )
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
    beside = (await agents_by_ray_node(agent)).get(node.id)
    if beside is None:
        raise NotFound(f"No agent runs beside the Ray node {node.id}, so its logs cannot be read.")
    return Peer(beside.id)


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
    found = (await require_home(agent).state.actors(Filter("actor_id", id))).rows
    if not found:
        raise NotFound(f"Ray has no actor {id[:100]!r}.")
    actor, workers = found[0].actor, found[0].earlier_workers
    if actor.node_id and actor.worker_id:
        workers = [(actor.node_id, actor.worker_id)]
    if not workers:
        raise NotFound(f"The actor {actor.id} is {actor.state} and has no worker, so no log.")
    node_id, worker_id = workers[-1]
    place = await find_directory(agent, NodeQuery(node_id=node_id))
    if isinstance(place, Peer):
        return place
    return await asyncio.to_thread(place.worker_file, suffix, worker_id=worker_id)


async def _of_task(agent: Agent, id: str, attempt: int, suffix: str) -> Excerpt | Peer:
    attempts = (await require_home(agent).state.tasks(Filter("task_id", id))).rows
    task = next((task for task in attempts if task.attempt == attempt), None)
    if task is None:
        raise NotFound(f"Ray has no record of attempt {attempt} of the task {id}.")
    log = task.details().log or {}
    name = log.get(f"std{suffix}_file")
    if task.actor_id and task.worker_id and not name:
        raise NotFound(
            f"Ray marks the output of an actor's tasks only with "
            f"RAY_ENABLE_RECORD_ACTOR_TASK_LOGGING=1. Try `ray logs actor --id {task.actor_id}`."
        )
    if not (name and task.node_id):
        raise NotFound(f"The task {id} is {task.state}, and Ray knows of no log of it.")
    place = await find_directory(agent, NodeQuery(node_id=task.node_id))
    if isinstance(place, Peer):
        return place
    path = await asyncio.to_thread(place.file, name)
    return Excerpt(path, log.get(f"std{suffix}_start", 0), log.get(f"std{suffix}_end"))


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
