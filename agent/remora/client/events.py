"""Reading the agent's server-sent events."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from remora.client.retry import Retry
from remora.model.errors import Unavailable
from remora.model.snapshot_views import StreamEvent

if TYPE_CHECKING:
    from remora.client import Client


def follow_events(client: "Client", retry: Retry, after: str | None) -> Iterator[StreamEvent]:
    while True:
        stream = client.stream("GET", "/remora/v1/events", query={"after": after}, endless=True)
        with retry.attempt(), stream as reply:
            retry.reset()
            for event in _parse(reply):
                after = event.id
                yield event
            raise Unavailable(f"The agent at {client.url} has ended its event stream.")


def _parse(chunks: Iterable[bytes]) -> Iterator[StreamEvent]:
    rest = b""
    for chunk in chunks:
        *frames, rest = (rest + chunk).split(b"\n\n")
        for frame in frames:
            lines = (line.partition(": ") for line in frame.decode().split("\n"))
            fields = {name: value for name, _, value in lines}
            # Comments keep the connection alive, and a newer agent may send kinds of its own.
            if (kind := fields.get("event")) in ("ready", "job", "reset", "missing"):
                data: dict[str, Any] = msgspec.json.decode(fields["data"])
                body = {"job": data} if kind == "job" else data
                yield msgspec.convert({**body, "id": fields["id"], "kind": kind}, StreamEvent)
