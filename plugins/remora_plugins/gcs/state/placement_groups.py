"""The GCS's table of placement groups."""

from collections.abc import Callable
from typing import Any

from remora.api import RayBundle, RayPlacementGroup
from remora.api.provisional import RayGroupDetails, paced
from remora_plugins.gcs.state.client import GcsClient
from remora_plugins.gcs.wire import Release, enum_name, mapping, optional, optional_id, proto, texts

_REMOVED = 3


async def read(gcs: GcsClient) -> list[RayPlacementGroup]:
    rows, release = await _ask(gcs)
    return [_group(row, release) async for row in paced(rows)]


async def read_live(gcs: GcsClient) -> list[RayPlacementGroup]:
    rows, release = await _ask(gcs, lambda row, removed: not removed)
    return [_group(row, release) async for row in paced(rows)]


async def read_stranded(gcs: GcsClient) -> list[RayPlacementGroup]:
    rows, release = await _ask(gcs, lambda row, removed: removed and _was_being_placed(row))
    return [_group(row, release) async for row in paced(rows)]


async def read_details(gcs: GcsClient) -> list[RayGroupDetails]:
    rows, release = await _ask(gcs)
    return [_details(row, release) async for row in paced(rows)]


async def _ask(
    gcs: GcsClient, wanted: Callable[[Any, bool], bool] = lambda row, removed: True
) -> tuple[list[Any], Release]:
    """The GCS sends every group that was ever removed, so rows are chosen before any other work."""
    reply = await gcs.call("GetAllPlacementGroup", proto="placement_groups", listing=True)
    release = await gcs.release()
    rows = (row for row in reply.groups if wanted(row, _state(row, release) == _REMOVED))
    return sorted(rows, key=lambda row: row.id), release


def _state(row: Any, release: Release) -> int:
    """Ray 2.36 put PREPARED after PENDING, and so renumbered the later states."""
    state: int = row.state
    return state + 1 if release < (2, 36) and state else state


def _was_being_placed(row: Any) -> bool:
    """Such a group has a node, but Ray's latest try to place it has not been counted as done."""
    stats = row.stats
    placed_ns = stats.creation_request_received_ns + stats.end_to_end_creation_latency_us * 1000
    return stats.scheduling_started_time_ns > placed_ns and any(
        optional_id(bundle.node_id) for bundle in row.bundles
    )


def _details(row: Any, release: Release) -> RayGroupDetails:
    if release < (2, 57):
        del row.topology_strategy[:], row.topology_assignments[:]
    messages = proto("placement_groups").messages
    levels = map(messages["TopologyLevel"].FromString, row.topology_strategy)
    return RayGroupDetails(
        group=_group(row, release),
        bundle_selectors=[mapping(bundle.label_selector) for bundle in row.bundles],
        stats=optional(row, "stats"),
        topology_strategy={level.label: enum_name(level, "strategy") for level in levels},
        topology_assignments=texts(map(messages["Pair"].FromString, row.topology_assignments)),
    )


def _group(row: Any, release: Release) -> RayPlacementGroup:
    row.state = _state(row, release)
    return RayPlacementGroup(
        id=row.id.hex(),
        name=row.name,
        namespace=row.namespace,
        state=enum_name(row, "state"),
        creator_job_id=row.creator_job_id.hex(),
        detached=row.detached,
        strategy=enum_name(row, "strategy"),
        bundles=[
            RayBundle(resources=mapping(bundle.resources), node_id=optional_id(bundle.node_id))
            for bundle in row.bundles
        ],
    )
