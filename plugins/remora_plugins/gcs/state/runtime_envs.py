"""The environments that Ray's own runtime env agents have set up for tasks and actors."""

from typing import Any

import aiohttp
from google.protobuf.message import DecodeError

from remora.api import Unavailable
from remora.api.provisional import Listing, RayNodeSetup, RayRuntimeEnv, join_address
from remora_plugins.gcs.state.client import (
    MAX_ROWS,
    NODE_SECONDS,
    GcsClient,
    from_each_node,
    token_of,
)
from remora_plugins.gcs.wire import json_object, optional, proto


async def read(gcs: GcsClient) -> Listing[RayRuntimeEnv]:
    async def ask(node_id: str, node: RayNodeSetup) -> Listing[RayRuntimeEnv]:
        if node.runtime_env_port is None:
            return Listing([])
        reply = await _post(join_address(node.ip, node.runtime_env_port), token_of(gcs))
        found = [_environment(node_id, row) for row in reply.environments]
        return Listing(found, truncated=max(reply.total - len(found), 0))

    return await from_each_node(gcs, ask)


async def _post(address: str, token: str | None) -> Any:
    messages = proto("runtime_env_agent").messages
    try:
        async with aiohttp.request(
            "POST",
            f"http://{address}/get_runtime_envs_info",
            data=messages["Limit"](limit=MAX_ROWS).SerializeToString(),
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=aiohttp.ClientTimeout(NODE_SECONDS),
            allow_redirects=False,
            raise_for_status=True,
        ) as response:
            return messages["RuntimeEnvs"].FromString(await response.read())
    except TimeoutError:
        problem = "does not answer in time"
    except aiohttp.ClientResponseError as error:
        problem = f"answers with the status {error.status}"
    except (aiohttp.ClientError, DecodeError):
        problem = "cannot be reached"
    raise Unavailable(f"The runtime env agent at {address} {problem}.")


def _environment(node_id: str, row: Any) -> RayRuntimeEnv:
    return RayRuntimeEnv(
        runtime_env=json_object(row.json),
        node_id=node_id,
        references=row.references,
        success=optional(row, "success"),
        error=optional(row, "error"),
        creation_milliseconds=optional(row, "creation_milliseconds"),
    )
