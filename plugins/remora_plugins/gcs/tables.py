"""The GCS's rows, turned into the API's types."""

import os
from collections.abc import Iterable
from typing import Any

import msgspec

from remora.api import RayActor, RayBundle, RayDriver, RayNode, RayPlacementGroup

_ACTOR_STATES = ("DEPENDENCIES_UNREADY", "PENDING_CREATION", "ALIVE", "RESTARTING", "DEAD")
_GROUP_STATES = ("PENDING", "PREPARED", "CREATED", "REMOVED", "RESCHEDULING")
# PREPARED was put in the middle, which moved every later number.
_GROUP_STATES_BEFORE_PREPARED = tuple(state for state in _GROUP_STATES if state != "PREPARED")
_FIRST_RAY_WITH_PREPARED = (2, 36)
_NODE_DEATHS = ("", "Shut down", "Died", "Preempted", "Removed while idle")


def driver(row: Any, session: str) -> RayDriver:
    return RayDriver(
        id=row.id.hex(),
        session=session,
        node_ip=row.address.ip or row.ip,
        pid=row.pid,
        alive=not row.dead,
        start_time=row.start_time,
        end_time=row.end_time,
        entrypoint=_text(row.entrypoint),
        namespace=_text(row.config.namespace),
        metadata=_texts(row.config.metadata),
        runtime_env=json_object(row.config.runtime_env.json),
    )


def node(row: Any) -> RayNode:
    death = [_name(_NODE_DEATHS, row.death.reason), row.death.message]
    return RayNode(
        id=row.id.hex(),
        ip=row.ip,
        name=row.name,
        hostname=row.hostname,
        alive=row.state == 0,
        is_head=row.is_head,
        state_message=": ".join(filter(None, death)) or None,
        resources=_amounts(row.resources),
        labels=_texts(row.labels),
        start_time=row.start_time,
        end_time=row.end_time,
        session_dir=os.path.dirname(os.path.dirname(row.raylet_socket)),
    )


def actor(row: Any) -> RayActor:
    causes = [_text(cause.text) for _, cause in row.death.ListFields()]
    return RayActor(
        id=row.id.hex(),
        job_id=row.job_id.hex(),
        class_name=row.class_name,
        name=row.name,
        namespace=row.namespace,
        state=_name(_ACTOR_STATES, row.state),
        node_id=_id(row.node_id) or _id(row.address.node_id),
        worker_id=_id(row.address.worker_id),
        ip=row.address.ip,
        port=row.address.port,
        pid=row.pid,
        detached=row.detached,
        restarts=row.restarts,
        start_time=row.start_time,
        end_time=row.end_time,
        resources=_amounts(row.resources),
        runtime_env=json_object(row.runtime_env),
        placement_group_id=_id(row.placement_group_id),
        repr_name=row.repr_name,
        death_cause=causes[0] if causes else None,
    )


def placement_group(row: Any, ray_version: str) -> RayPlacementGroup:
    release = tuple(int(part) for part in ray_version.split(".")[:2] if part.isdigit())
    old = release < _FIRST_RAY_WITH_PREPARED
    return RayPlacementGroup(
        id=row.id.hex(),
        name=row.name,
        namespace=row.namespace,
        state=_name(_GROUP_STATES_BEFORE_PREPARED if old else _GROUP_STATES, row.state),
        creator_job_id=row.creator_job_id.hex(),
        detached=row.detached,
        bundles=[
            RayBundle(resources=_amounts(bundle.resources), node_id=_id(bundle.node_id))
            for bundle in row.bundles
        ],
    )


def json_object(data: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(data, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}


def _name(names: tuple[str, ...], number: int) -> str:
    return names[number] if 0 <= number < len(names) else "UNKNOWN"


def _id(raw: bytes) -> str | None:
    """Ray writes a missing id as nothing, or as all ones."""
    return raw.hex() if raw.strip(b"\xff") else None


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _texts(pairs: Iterable[Any]) -> dict[str, str]:
    return dict(sorted((_text(pair.key), _text(pair.value)) for pair in pairs))


def _amounts(pairs: Iterable[Any]) -> dict[str, float]:
    return dict(sorted((pair.key, pair.value) for pair in pairs))
