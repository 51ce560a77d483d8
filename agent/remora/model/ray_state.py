"""What a Ray cluster is doing: the rows behind Ray's state API. Times are Unix milliseconds."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

import msgspec

from remora.model.ray import RayActor, RayPlacementGroup
from remora.model.redaction import redact_runtime_env, redact_urls

T = TypeVar("T")


class Filter(msgspec.Struct, frozen=True):
    """A condition on a column of Ray's state API. Case does not matter."""

    column: str
    value: str
    equal: bool = True

    def accepts(self, cell: object) -> bool:
        value = self.value.lower()
        if isinstance(cell, bool):
            value = {"1": "true", "0": "false"}.get(value, value)
        return (cell is not None and str(cell).lower() == value) == self.equal


class Listing(msgspec.Struct, Generic[T], frozen=True):
    rows: list[T]
    truncated: int = 0
    """How many more rows pass the filters, and were cut by a limit."""
    dropped: int = 0
    """How many rows Ray has forgotten or did not send, which may have passed the filters."""
    filtered: int = 0
    """How many actors or workers did not pass."""
    missing: list[str] = []
    """A sentence for each node that did not answer."""


class RayTaskDetails(msgspec.Struct, frozen=True, kw_only=True):
    times: dict[str, int]
    """When the task reached each state, in the order of the states."""
    resources: dict[str, float]
    label_selector: dict[str, str]
    error_message: str | None
    call_site: str | None
    log: dict[str, Any] | None
    """The worker's two log files, and the offsets at which this task's output starts and ends."""
    runtime_env_info: dict[str, Any] | None
    fallback_strategy: dict[str, Any] | None
    profile: dict[str, Any]


class RayTask(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One attempt of a task."""

    id: str
    attempt: int
    name: str
    function: str
    type: str
    state: str
    created: int | None
    job_id: str
    parent_id: str
    actor_id: str | None
    placement_group_id: str | None
    node_id: str | None
    worker_id: str | None
    worker_pid: int | None
    error_type: str | None
    language: str
    debugger_paused: bool | None
    details: Callable[[], RayTaskDetails]
    """Decodes the rest, which costs several times as much as this row did."""


class RayActorDetails(msgspec.Struct, frozen=True, kw_only=True):
    actor: RayActor
    death_cause: dict[str, Any] | None
    lineage_restarts: int
    preemption_restarts: int
    call_site: str | None
    label_selector: dict[str, str]
    fallback_strategy: dict[str, Any] | None
    earlier_workers: list[tuple[str, str]]
    """The node id and worker id that the actor had before each restart."""


class RayGroupDetails(msgspec.Struct, frozen=True, kw_only=True):
    group: RayPlacementGroup
    bundle_selectors: list[dict[str, str]]
    stats: dict[str, Any] | None
    """Its `scheduling_state` says why a pending group waits: NO_RESOURCES or INFEASIBLE."""
    topology_strategy: dict[str, str]
    topology_assignments: dict[str, str]


class RayWorker(msgspec.Struct, frozen=True, kw_only=True):
    """A worker or a driver, living or dead, as the GCS records it."""

    id: str
    alive: bool
    type: str
    node_id: str
    ip: str
    pid: int
    exit_type: str | None
    exit_detail: str | None
    launch_time: int
    launched_time: int
    start_time: int
    end_time: int
    debugger_port: int | None
    paused_threads: int | None


class RayObject(msgspec.Struct, frozen=True, kw_only=True):
    """One process's reference to an object, so an object may have several rows."""

    id: str
    size: int
    """In bytes; -1 while it is not known."""
    task_state: str
    attempt: int
    reference_type: str
    call_site: str
    job_id: str
    worker_type: str
    node_id: str
    ip: str
    pid: int


class RayRuntimeEnv(msgspec.Struct, frozen=True, kw_only=True):
    """An environment that Ray's own runtime env agent has set up on a node, or is setting up."""

    runtime_env: dict[str, Any]
    node_id: str
    references: int
    success: bool | None
    error: str | None
    creation_milliseconds: int | None


class RayLiveWorker(msgspec.Struct, frozen=True, kw_only=True):
    """A worker or a driver, as it describes itself to its raylet."""

    id: str
    pid: int
    type: str
    language: str
    ip: str
    port: int
    job_id: str | None
    actor_id: str | None
    pending_tasks: int
    queued_tasks: int
    running_tasks: int
    executed_tasks: int
    object_refs: int
    local_objects: int
    plasma_objects: int
    object_store_bytes: int
    resources: dict[str, float]


class RayNodeStats(msgspec.Struct, frozen=True, kw_only=True):
    workers: list[RayLiveWorker]
    store_used_bytes: int
    store_size_bytes: int
    store_objects: int
    primary_bytes: int
    """What cannot be evicted, because it is the only copy."""
    fallback_bytes: int
    """What was put on disk, because the store was full."""
    spilled_bytes: int
    pulls_queued: bool


class RayNodeSetup(msgspec.Struct, frozen=True, kw_only=True):
    """What `ray start` chose for a node. A port that is not in use is None."""

    ip: str
    raylet_port: int
    object_manager_port: int
    runtime_env_port: int | None
    metrics_port: int | None
    """Where the node's processes push their metrics: `--dashboard-agent-grpc-port`."""
    node_type: str
    instance_id: str
    instance_type: str


class RayDemand(msgspec.Struct, frozen=True, kw_only=True):
    resources: dict[str, float]
    count: int


class RayNodeUsage(msgspec.Struct, frozen=True, kw_only=True):
    node_id: str
    status: str
    node_type: str
    total: dict[str, float]
    available: dict[str, float]


class RayUsage(msgspec.Struct, frozen=True, kw_only=True):
    """What `ray status` shows. Resources include those that placement groups have made."""

    nodes: list[RayNodeUsage]
    waiting: list[RayDemand]
    """What tasks and actors wait for."""
    waiting_groups: list[list[dict[str, float]]]
    """The bundles of each placement group that waits."""
    starting_nodes: list[str]
    """The type of each node that autoscaler v2 is adding."""


class RayEvent(msgspec.Struct, frozen=True, kw_only=True):
    """A line of a node's `logs/events/event_*.log`."""

    event_id: str
    timestamp: float
    """In Unix seconds."""
    severity: str = "INFO"
    source_type: str = "COMMON"
    source_hostname: str = ""
    source_pid: int = 0
    label: str = ""
    message: str = ""
    custom_fields: dict[str, Any] = {}

    def redacted(self) -> Self:
        fields = redact_runtime_env(self.custom_fields)
        return msgspec.structs.replace(
            self, message=redact_urls(self.message), custom_fields=fields
        )
