"""One gRPC connection to a GCS, which notices when another cluster takes the address."""

import asyncio
from typing import Any

from grpclib.const import Status
from grpclib.exceptions import GRPCError

from remora.api import Unavailable
from remora_plugins.gcs.endpoint import Endpoint

_OK, _NOT_FOUND = 0, 17


class Connection(Endpoint):
    def __init__(self, address: str, token: str | None) -> None:
        super().__init__("GCS", address, token)
        self.sends_token = bool(token)
        self._known_socket: object = None
        self.cluster_id = ""
        self.next_handshake = asyncio.Event()

    async def call(
        self, name: str, *, proto: str = "gcs", timeout: float | None = None, **fields: Any
    ) -> Any:
        """Return the reply, or None if what it names does not exist."""
        async with self.calling(name, timeout):
            await self._handshake_if_new()
            credentials = self.credentials if self.sends_token else {}
            metadata = credentials | {"ray_cluster_id": self.cluster_id}
            reply = await self.send(proto, name, fields, metadata)
        # The autoscaler's service sends no status.
        code = reply.status.code if hasattr(reply, "status") else _OK
        if code not in (_OK, _NOT_FOUND):
            raise Unavailable(f"{self.title} failed {name}: {reply.status.message}.")
        return reply if code == _OK else None

    async def _handshake_if_new(self) -> None:
        """The channel reconnects by itself, and a new socket may lead to a new head."""
        socket = await self._channel.__connect__()
        if socket is not self._known_socket:
            self.cluster_id = (await self._get_cluster_id()).cluster_id.hex()
            self._known_socket = socket
            self.next_handshake.set()
            self.next_handshake = asyncio.Event()

    async def _get_cluster_id(self) -> Any:
        """A GCS with authentication disabled refuses any token, and has no other way to say so."""
        try:
            reply = await self.send("gcs", "GetClusterId", {}, self.credentials)
            self.sends_token = bool(self.token)
        except GRPCError as error:
            if not (error.status is Status.UNAUTHENTICATED and self.token):
                raise
            reply = await self.send("gcs", "GetClusterId", {}, {})
            self.sends_token = False
        return reply
