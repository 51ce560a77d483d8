"""Telling raylets to give up a removed placement group's bundles, as the GCS does."""

from typing import Any

from grpclib.const import Status
from grpclib.exceptions import GRPCError

from remora.api import RayPlacementGroup
from remora_plugins.gcs.state.client import NODE_SECONDS, GcsClient
from remora_plugins.gcs.state.raylets import connect


async def free(gcs: GcsClient, group: RayPlacementGroup) -> None:
    nodes, id = await gcs.node_setups(), bytes.fromhex(group.id)
    for index, bundle in enumerate(group.bundles):
        if bundle.node_id not in nodes:
            continue
        spec = {"id": {"group_id": id, "index": index}, "resources": bundle.resources}
        fields: dict[str, Any] = {"group_id": id, "bundles": [spec]}
        with connect(gcs, nodes[bundle.node_id]) as raylet:
            async with raylet.calling("to free a bundle", NODE_SECONDS):
                token = raylet.credentials
                try:
                    await raylet.send("raylet", "RemovePlacementGroupBundles", fields, token)
                except GRPCError as error:
                    if error.status is not Status.UNIMPLEMENTED:
                        raise
                    await raylet.send("raylet", "CancelResourceReserve", {"bundle": spec}, token)
