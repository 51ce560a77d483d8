"""The GCS's table of placement groups."""

from typing import Any

from remora.api import RayBundle, RayPlacementGroup
from remora.api.provisional import RayGroupDetails, paced
from remora_plugins.gcs.state.client import GcsClient
from remora_plugins.gcs.wire import Release, enum_name, mapping, optional, optional_id, proto, texts


async def read(gcs: GcsClient) -> list[RayPlacementGroup]:
    rows, release = await _ask(gcs)
    return [_group(row, release) async for row in paced(rows)]


async def read_details(gcs: GcsClient) -> list[RayGroupDetails]:
    rows, release = await _ask(gcs)
    return [_details(row, release) async for row in paced(rows)]


async def _ask(gcs: GcsClient) -> tuple[list[Any], Release]:
    reply = await gcs.call("GetAllPlacementGroup", proto="placement_groups", listing=True)
    return sorted(reply.groups, key=lambda row: row.id), await gcs.release()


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
    if release < (2, 36) and row.state:
        row.state += 1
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
