"""What the readers of each kind of state need of a cluster, and share."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

from remora.api import Unavailable
from remora.api.provisional import Filter, Listing, RayNodeSetup
from remora_plugins.gcs.connection import Connection
from remora_plugins.gcs.wire import Release

T = TypeVar("T")

MAX_ROWS = 10_000
"""What one source is asked for, as by Ray."""
NODE_SECONDS = 5.0
ID_DIGITS = {"job_id": 8, "actor_id": 32, "task_id": 48}

_NODES_AT_ONCE = 32


class GcsClient(Protocol):
    connection: Connection

    async def call(self, name: str, *, listing: bool = False, **fields: Any) -> Any: ...

    async def release(self) -> Release: ...

    async def node_setups(self) -> dict[str, RayNodeSetup]: ...


def token_of(gcs: GcsClient) -> str | None:
    """Nodes want a token if their GCS does, and refuse one otherwise."""
    return gcs.connection.token if gcs.connection.sends_token else None


def binary_id(filter: Filter) -> bytes | None:
    """Return the id that a filter names, or None if it is none that the GCS could be sent."""
    digits = ID_DIGITS.get(filter.column)
    valid = digits and re.fullmatch(f"[0-9a-fA-F]{{{digits}}}", filter.value)
    return bytes.fromhex(filter.value) if valid else None


async def from_each_node(
    gcs: GcsClient, ask: Callable[[str, RayNodeSetup], Awaitable[Listing[T]]]
) -> Listing[T]:
    """Join the nodes' answers and name those that gave none. If no node answers, raise."""
    nodes, turn = await gcs.node_setups(), asyncio.Semaphore(_NODES_AT_ONCE)

    async def try_node(id: str) -> Listing[T]:
        try:
            async with turn:
                return await ask(id, nodes[id])
        except Unavailable as error:
            return Listing([], missing=[f"Ray's node {id[:8]} is left out: {error}"])

    answers = await asyncio.gather(*map(try_node, nodes))
    missing = [sentence for answer in answers for sentence in answer.missing]
    if missing and len(missing) == len(nodes):
        raise Unavailable(" ".join(missing[:3]))
    rows = [row for answer in answers for row in answer.rows]
    return Listing(rows, truncated=sum(answer.truncated for answer in answers), missing=missing)
