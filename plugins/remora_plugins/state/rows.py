"""The columns of each resource, under Ray's names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from remora.api import JobDetails, RayActor, RayNode, RayPlacementGroup, redact_runtime_env
from remora_plugins.state.home import Version

Row = dict[str, Any]


@dataclass(frozen=True)
class Columns:
    brief: tuple[str, ...]
    """Those that are sent without `detail`."""
    filterable: tuple[str, ...]
    added_in: Mapping[str, Version] = field(default_factory=dict)
    """A client without pydantic fails on a column that is newer than itself."""


_JOB_KEYS = ("job_id", "submission_id", "type", "status")
_NODE_KEYS = ("node_id", "node_ip", "is_head_node", "state", "node_name")
_ACTOR_KEYS = (
    *("actor_id", "class_name", "state", "job_id"),
    *("name", "node_id", "pid", "ray_namespace"),
)
_GROUP_KEYS = ("placement_group_id", "name", "creator_job_id", "state")

JOBS = Columns((*_JOB_KEYS, "entrypoint", "message", "error_type", "driver_info"), _JOB_KEYS)
NODES = Columns(
    (*_NODE_KEYS, "state_message", "resources_total", "labels"),
    _NODE_KEYS,
    added_in={"state_message": (2, 24)},
)
ACTORS = Columns(
    _ACTOR_KEYS,
    (*_ACTOR_KEYS, "placement_group_id", "repr_name"),
    added_in={"num_restarts": (2, 38)},
)
PLACEMENT_GROUPS = Columns(_GROUP_KEYS, (*_GROUP_KEYS, "is_detached"))


def of_job(job: JobDetails, *, redact: bool) -> Row:
    return msgspec.structs.asdict(job.redacted() if redact else job)


def of_node(node: RayNode) -> Row:
    return {
        "node_id": node.id,
        "node_ip": node.ip,
        "is_head_node": node.is_head,
        "state": "ALIVE" if node.alive else "DEAD",
        "state_message": node.state_message,
        "node_name": node.name,
        "resources_total": node.resources,
        "labels": node.labels,
        "start_time_ms": node.start_time,
        "end_time_ms": node.end_time,
    }


def of_actor(actor: RayActor, *, redact: bool) -> Row:
    runtime_env = redact_runtime_env(actor.runtime_env) if redact else actor.runtime_env
    cause = actor.death_cause
    return {
        "actor_id": actor.id,
        "class_name": actor.class_name,
        "state": actor.state,
        "job_id": actor.job_id,
        "name": actor.name,
        "node_id": actor.node_id,
        "pid": actor.pid,
        "ray_namespace": actor.namespace,
        "serialized_runtime_env": msgspec.json.encode(runtime_env).decode(),
        "required_resources": actor.resources,
        "death_cause": {"actor_died_error_context": {"error_message": cause}} if cause else None,
        "is_detached": actor.detached,
        "placement_group_id": actor.placement_group_id,
        "repr_name": actor.repr_name,
        "num_restarts": actor.restarts,
    }


def of_placement_group(group: RayPlacementGroup) -> Row:
    return {
        "placement_group_id": group.id,
        "name": group.name,
        "creator_job_id": group.creator_job_id,
        "state": group.state,
        "bundles": [
            {
                "bundle_id": {"placement_group_id": group.id, "bundle_index": index},
                "unit_resources": bundle.resources,
                "node_id": bundle.node_id or "",
            }
            for index, bundle in enumerate(group.bundles)
        ],
        "is_detached": group.detached,
    }
