"""The columns of each resource, under Ray's names."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from remora_plugins.state.version import Version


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
_TASK_KEYS = (
    *("task_id", "attempt_number", "name", "state", "job_id", "actor_id", "type"),
    *("func_or_class_name", "parent_task_id", "node_id", "worker_id", "worker_pid", "error_type"),
)
_WORKER_KEYS = ("worker_id", "is_alive", "worker_type", "exit_type", "node_id", "ip", "pid")
_OBJECT_KEYS = (
    *("object_id", "object_size", "task_status", "attempt_number"),
    *("reference_type", "call_site", "type", "pid", "ip"),
)
_ENVIRONMENT_KEYS = ("runtime_env", "success", "node_id")
_EVENT_KEYS = ("severity", "source_type", "event_id")
_SCHEDULING = {"call_site": (2, 41), "label_selector": (2, 48), "fallback_strategy": (2, 55)}

JOBS = Columns((*_JOB_KEYS, "entrypoint", "message", "error_type", "driver_info"), _JOB_KEYS)
NODES = Columns(
    (*_NODE_KEYS, "state_message", "resources_total", "labels"),
    _NODE_KEYS,
    added_in={"state_message": (2, 24)},
)
ACTORS = Columns(
    _ACTOR_KEYS,
    (*_ACTOR_KEYS, "placement_group_id", "repr_name"),
    added_in={
        "num_restarts": (2, 37),
        "num_restarts_due_to_lineage_reconstruction": (2, 37),
        "num_restarts_due_to_node_preemption": (2, 49),
        **_SCHEDULING,
    },
)
PLACEMENT_GROUPS = Columns(
    _GROUP_KEYS,
    (*_GROUP_KEYS, "is_detached"),
    added_in={"topology_strategy": (2, 57), "topology_assignments": (2, 57)},
)
TASKS = Columns(
    _TASK_KEYS,
    (*_TASK_KEYS, "language", "placement_group_id", "is_debugger_paused"),
    added_in=_SCHEDULING,
)
WORKERS = Columns(_WORKER_KEYS, (*_WORKER_KEYS, "debugger_port", "num_paused_threads"))
OBJECTS = Columns(_OBJECT_KEYS, _OBJECT_KEYS, added_in={"attempt_number": (2, 38)})
RUNTIME_ENVS = Columns((*_ENVIRONMENT_KEYS, "creation_time_ms"), (*_ENVIRONMENT_KEYS, "error"))
CLUSTER_EVENTS = Columns((*_EVENT_KEYS, "time", "message"), _EVENT_KEYS)
