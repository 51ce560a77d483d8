"""The GCS's table of actors."""

from collections.abc import Sequence
from typing import Any

from remora.api import RayActor
from remora.api.provisional import Filter, Listing, RayActorDetails, paced
from remora_plugins.gcs.state.client import GcsClient, binary_id
from remora_plugins.gcs.wire import enum_name, json_object, mapping, optional, optional_id, text


async def read(gcs: GcsClient) -> list[RayActor]:
    reply = await _ask(gcs, {})
    return sorted([_actor(row) async for row in paced(reply.actors)], key=lambda actor: actor.id)


async def read_details(gcs: GcsClient, filters: Sequence[Filter]) -> Listing[RayActorDetails]:
    ids = {each.column: id for each in filters if each.equal and (id := binary_id(each))}
    reply = await _ask(gcs, ids)
    found = []
    async for row in paced(reply.actors):
        actor = _actor(row)
        cells = {"actor_id": actor.id, "job_id": actor.job_id, "state": actor.state}
        if all(each.accepts(cells[each.column]) for each in filters):
            found.append(_details(row, actor))
    found.sort(key=lambda details: details.actor.id)
    return Listing(found, filtered=reply.filtered + len(reply.actors) - len(found))


async def _ask(gcs: GcsClient, ids: dict[str, bytes]) -> Any:
    return await gcs.call("GetAllActorInfo", proto="actors", listing=True, filters=ids or None)


def _actor(row: Any) -> RayActor:
    # Until the actor has a worker, its address names the node that is being asked for one.
    worker_id = optional_id(row.address.worker_id)
    return RayActor(
        id=row.id.hex(),
        job_id=row.job_id.hex(),
        class_name=row.class_name,
        name=row.name,
        namespace=row.namespace,
        state=enum_name(row, "state"),
        node_id=optional_id(row.node_id) or (worker_id and optional_id(row.address.node_id)),
        worker_id=worker_id,
        ip=row.address.ip,
        port=row.address.port,
        pid=row.pid,
        detached=row.detached,
        restarts=row.restarts,
        start_time=row.start_time,
        end_time=row.end_time,
        resources=mapping(row.resources),
        runtime_env=json_object(row.runtime_env),
        placement_group_id=optional_id(row.placement_group_id),
        repr_name=row.repr_name,
        death_cause=_death_message(row.death),
    )


def _death_message(death: Any) -> str | None:
    for field, cause in death.ListFields():
        raised = field.name == "creation_task_failure_context"
        return text(cause.formatted_exception_string if raised else cause.error_message)
    return None


def _details(row: Any, actor: RayActor) -> RayActorDetails:
    return RayActorDetails(
        actor=actor,
        death_cause=optional(row, "death"),
        lineage_restarts=row.lineage_restarts,
        preemption_restarts=row.preemption_restarts,
        call_site=optional(row, "call_site"),
        label_selector=mapping(row.label_selector),
        fallback_strategy=optional(row, "fallback_strategy"),
        earlier_workers=[(each.node_id.hex(), each.worker_id.hex()) for each in row.earlier],
    )
