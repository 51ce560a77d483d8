"""`/api/snapshot` as Ray served it up to 2.3, for the consumers that were written against it."""

import asyncio
import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec
from aiohttp import web

from remora.api import (
    Agent,
    RayActor,
    RayDriver,
    Routes,
    SnapshotCluster,
    SnapshotJobs,
    Submission,
    Unavailable,
    read_query,
    redact_runtime_env,
    time_limit,
)
from remora_plugins.snapshot.partial import PartialBuilder
from remora_plugins.snapshot.registry import Registry

Entry = dict[str, Any]

table = Routes()

_REPLICA = re.compile(r"SERVE_REPLICA::(?P<tag>(?P<application>.*)#(?P<deployment>.*)#.*)")


class OldQuery(msgspec.Struct):
    actor_limit: Annotated[int, msgspec.Meta(ge=0)] = 1000


class OldSnapshot(msgspec.Struct, kw_only=True, rename="camel"):
    """Every key at every depth is in camel case, ids and users' keys too."""

    jobs: dict[str, Entry]
    job_submission: dict[str, Entry]
    actors: dict[str, Entry]
    deployments: dict[str, Entry]
    session_name: str
    ray_version: str
    ray_commit: str


class OldData(msgspec.Struct):
    snapshot: OldSnapshot


class OldReply(msgspec.Struct, kw_only=True):
    result: bool = True
    msg: str = ""
    data: OldData


@table.get("/api/snapshot", query=OldQuery, reply=OldReply)
@time_limit(None)
async def old_snapshot(agent: Agent, request: web.Request) -> OldReply:
    """Drivers, submissions, actors and deployments, in the shape of Ray 2.3."""
    query = read_query(request, OldQuery)
    registry, parts = agent.require(Registry), PartialBuilder(agent)
    (cluster, _), (jobs, why_no_jobs), (actors, why_no_actors), (serve, _), drivers = (
        await asyncio.gather(
            registry.value("cluster", SnapshotCluster),
            registry.value("jobs", SnapshotJobs),
            registry.value("actors", list[RayActor]),
            registry.value("serve", object),
            # Unlike our own snapshot, this one lists Ray's internal drivers too.
            parts.from_ray("drivers", lambda home: home.drivers()),
        )
    )  # fmt: skip
    if jobs is None or actors is None or parts.missing:
        # This shape cannot say that something is missing, and empty would be read as idle.
        reason = [*parts.missing.values(), *why_no_jobs, *why_no_actors][0]
        raise Unavailable(f"The snapshot cannot be taken: {reason}")

    ray = cluster.ray if cluster else None
    parents = {id: job for job in jobs.submissions for id in job.driver_ids}
    snapshot = OldSnapshot(
        jobs={d.id: _camel(_driver(d, parents.get(d.id))) for d in drivers or ()},
        job_submission=_camel({job.id: _submission(job) for job in jobs.submissions}),
        actors={actor.id: _camel(_actor(actor)) for actor in actors[: query.actor_limit]},
        deployments=_camel(dict(_deployments(serve, actors))),
        session_name=ray.session if ray else "",
        ray_version=ray.version if ray else "",
        ray_commit=ray.commit if ray else "",
    )
    return OldReply(data=OldData(snapshot))


def _driver(driver: RayDriver, parent: Submission | None) -> Entry:
    # A record also lists the drivers that it had in an earlier session, under ids now used again.
    parent = parent if parent and parent.id == driver.metadata.get("job_submission_id") else None
    return {
        "status": parent and parent.status,
        "status_message": parent and parent.message,
        "is_dead": not driver.alive,
        "start_time": driver.start_time,
        "end_time": driver.end_time,
        "config": {
            "namespace": driver.namespace,
            "metadata": driver.metadata,
            "runtime_env": redact_runtime_env(driver.runtime_env),
        },
    }


def _submission(job: Submission) -> Entry:
    return {
        "job_submission_id": job.id,
        "status": job.status,
        "message": job.message,
        "error_type": job.error_type,
        "start_time": job.start_time,
        "end_time": job.end_time,
        "metadata": job.metadata or {},
        "runtime_env": job.runtime_env or {},
        "entrypoint": job.entrypoint,
    }


def _actor(actor: RayActor) -> Entry:
    return {
        "job_id": actor.job_id,
        "state": actor.state,
        "name": actor.name,
        "namespace": actor.namespace,
        "runtime_env": actor.runtime_env,
        "start_time": actor.start_time,
        "end_time": actor.end_time,
        "is_detached": actor.detached,
        "resources": actor.resources,
        "actor_class": actor.class_name,
        "current_worker_id": actor.worker_id or "",
        "current_raylet_id": actor.node_id or "",
        "ip_address": actor.ip,
        "port": actor.port,
        "metadata": _serve_metadata(actor.name),
    }


def _serve_metadata(actor_name: str) -> Entry:
    replica = _REPLICA.fullmatch(actor_name)
    if replica is None:
        return {}
    tag, name = replica["tag"], replica["deployment"]
    return {"serve": {"replica_tag": tag, "deployment_name": name, "version": None}}


def _deployments(serve: Any, actors: list[RayActor]) -> Iterator[tuple[str, Entry]]:
    applications = serve["applications"] if serve else []
    routes = {application["name"]: application["route_prefix"] for application in applications}
    found: dict[tuple[str, str], list[RayActor]] = {
        (application["name"], deployment["name"]): []
        for application in applications
        for deployment in application["deployments"]
    }
    # Serve's section is missing or stale while the bridge starts, but replicas show what runs.
    for actor in actors:
        if actor.state != "DEAD" and (replica := _REPLICA.fullmatch(actor.name)):
            found.setdefault((replica["application"], replica["deployment"]), []).append(actor)
    for (within, short), replicas in found.items():
        # Ray 2.3 had no applications, and its names were unique in the cluster.
        name = short if within == "default" else f"{within}_{short}"
        entry = {
            "name": name,
            "namespace": "serve",
            "class_name": short,
            "version": None,
            "status": "RUNNING",
            "http_route": routes.get(within),
            "ray_job_id": replicas[0].job_id if replicas else None,
            "start_time": min((replica.start_time for replica in replicas), default=0),
            "end_time": 0,
            "actors": {replica.id: _actor(replica) for replica in replicas},
        }
        yield hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest(), entry


def _camel(value: Any) -> Any:
    if isinstance(value, list):
        return [_camel(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    recased: Entry = {}
    for key, item in value.items():
        first, *rest = key.split("_")
        camel = first + "".join(map(str.title, rest))
        # Ray lost one of two keys that became the same. Here the second stays as it was.
        recased[key if camel in value or camel in recased else camel] = _camel(item)
    return recased
