"""What only a node's raylet knows: its object store, and what its workers hold."""

import contextlib
from typing import Any

from remora.api.provisional import (
    Listing,
    RayLiveWorker,
    RayNodeSetup,
    RayNodeStats,
    RayObject,
    join_address,
    paced,
)
from remora_plugins.gcs.endpoint import Endpoint
from remora_plugins.gcs.state.client import (
    MAX_ROWS,
    NODE_SECONDS,
    GcsClient,
    from_each_node,
    token_of,
)
from remora_plugins.gcs.state.task_states import state_names
from remora_plugins.gcs.wire import Release, enum_name, optional_id, proto, text


async def read_stats(gcs: GcsClient, node: RayNodeSetup) -> RayNodeStats:
    release, reply = await gcs.release(), await _call(gcs, node, "GetNodeStats")
    store = reply.store
    return RayNodeStats(
        workers=[_live_worker(row) for row in _workers(reply, release)],
        store_used_bytes=store.used_bytes,
        store_size_bytes=store.size_bytes,
        store_objects=store.objects,
        primary_bytes=store.primary_bytes,
        fallback_bytes=store.fallback_bytes,
        spilled_bytes=store.spilled_bytes,
        pulls_queued=store.pulls_queued if release >= (2, 49) else store.pulls_queued_before_2_49,
    )


async def read_objects(gcs: GcsClient) -> Listing[RayObject]:
    release = await gcs.release()

    async def ask(node_id: str, node: RayNodeSetup) -> Listing[RayObject]:
        reply = await _call(gcs, node, "GetObjectsInfo", limit=MAX_ROWS)
        sent = [(w, ref) for w in _workers(reply, release) for ref in w.references]
        found = [_object(node_id, w, ref, release) async for w, ref in paced(sent) if _held(ref)]
        return Listing(found, truncated=max(reply.total - len(sent), 0))

    return await from_each_node(gcs, ask)


def connect(gcs: GcsClient, node: RayNodeSetup) -> contextlib.closing[Endpoint]:
    address = join_address(node.ip, node.raylet_port)
    return contextlib.closing(Endpoint("raylet", address, token_of(gcs)))


async def _call(gcs: GcsClient, node: RayNodeSetup, name: str, **fields: Any) -> Any:
    with connect(gcs, node) as raylet:
        async with raylet.calling(name, NODE_SECONDS):
            return await raylet.send("raylet", name, fields, raylet.credentials)


def _workers(reply: Any, release: Release) -> list[Any]:
    name = "LiveWorker" if release >= (2, 50) else "LiveWorkerBefore2_50"
    rows = map(proto("raylet").messages[name].FromString, reply.workers)
    # For a worker that has died meanwhile, the raylet sends an empty row.
    return [row for row in rows if row.id]


def _live_worker(row: Any) -> RayLiveWorker:
    held = row.resources.items()
    return RayLiveWorker(
        id=row.id.hex(),
        pid=row.pid,
        type=enum_name(row, "type"),
        language=enum_name(row, "language"),
        ip=row.ip,
        port=row.port,
        job_id=optional_id(row.job_id),
        actor_id=optional_id(row.actor_id),
        pending_tasks=row.pending_tasks,
        queued_tasks=row.queued_tasks,
        running_tasks=row.running_tasks,
        executed_tasks=row.executed_tasks,
        object_refs=row.object_refs,
        local_objects=row.local_objects,
        plasma_objects=row.plasma_objects,
        object_store_bytes=row.object_store_bytes,
        resources={name: sum(slot.amount for slot in each.slots) for name, each in held},
    )


def _held(reference: Any) -> bool:
    return optional_id(reference.object_id) is not None and bool(_holder(reference))


def _holder(reference: Any) -> str | None:
    if reference.pinned:
        return "PINNED_IN_MEMORY"
    if reference.pending_task_count:
        return "USED_BY_PENDING_TASK"
    if reference.local_count:
        return "LOCAL_REFERENCE"
    return "CAPTURED_IN_OBJECT" if reference.contained_in else None


def _is_actor_handle(object_id: bytes) -> bool:
    """An object's id begins with its task's, and an actor's creation has ones for its own part."""
    return object_id[:8] == b"\xff" * 8 and object_id[8:20] != b"\xff" * 12


def _object(node_id: str, worker: Any, reference: Any, release: Release) -> RayObject:
    id = reference.object_id
    return RayObject(
        id=id.hex(),
        size=reference.size,
        task_state=state_names(release).get(reference.task_state, "NIL"),
        attempt=reference.attempt,
        reference_type="ACTOR_HANDLE" if _is_actor_handle(id) else _holder(reference) or "",
        call_site=text(reference.call_site),
        job_id=worker.job_id.hex(),
        worker_type=enum_name(worker, "type"),
        node_id=node_id,
        ip=worker.ip,
        pid=worker.pid,
    )
