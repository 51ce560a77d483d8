"""The GCS's table of workers and drivers."""

from typing import Any

from remora.api.provisional import Listing, RayWorker, paced
from remora_plugins.gcs.state.client import MAX_ROWS, GcsClient
from remora_plugins.gcs.wire import enum_name, optional


async def read(gcs: GcsClient, alive: bool | None) -> Listing[RayWorker]:
    filters = {"alive": True} if alive else None
    reply = await gcs.call(
        "GetAllWorkerInfo", proto="workers", listing=True, limit=MAX_ROWS, filters=filters
    )
    found = [_worker(row) async for row in paced(reply.workers) if alive in (None, row.alive)]
    filtered = reply.filtered + len(reply.workers) - len(found)
    return Listing(found, truncated=max(reply.total - filtered - len(found), 0), filtered=filtered)


def _worker(row: Any) -> RayWorker:
    return RayWorker(
        id=row.address.worker_id.hex(),
        alive=row.alive,
        type=enum_name(row, "type"),
        node_id=row.address.node_id.hex(),
        ip=row.address.ip,
        pid=row.pid,
        exit_type=optional(row, "exit_type"),
        exit_detail=optional(row, "exit_detail"),
        launch_time=row.launch_time,
        launched_time=row.launched_time,
        start_time=row.start_time,
        end_time=row.end_time,
        debugger_port=optional(row, "debugger_port"),
        paused_threads=optional(row, "paused_threads"),
    )
