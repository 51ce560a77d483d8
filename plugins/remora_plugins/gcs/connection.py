"""One gRPC connection to a GCS, which notices when another cluster takes the address."""

import asyncio
import os
import ssl
from typing import Any

from google.protobuf.message import DecodeError
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Status
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError
from h2.exceptions import H2Error

from remora.api import ConfigError, StoreRefused, Unavailable
from remora.api.provisional import split_address
from remora_plugins.gcs import messages

_OK, _NOT_FOUND = 0, 17
_BROKEN = (OSError, StreamTerminatedError, ProtocolError, H2Error, DecodeError)


class Connection:
    def __init__(self, address: str, token: str | None) -> None:
        self.address = address
        self.token = token
        self._channel = Channel(*split_address(address), ssl=_tls())
        self.sends_token = bool(token)
        self._known_socket: object = None
        self.cluster_id = ""
        self.next_handshake = asyncio.Event()

    def close(self) -> None:
        """Drop the socket. The next call makes a new one."""
        self._channel.close()

    async def call(self, name: str, *, timeout: float | None = None, **fields: Any) -> Any:
        """Return the reply, or None if what it names does not exist."""
        try:
            async with asyncio.timeout(timeout):
                await self._handshake_if_new()
                metadata = self._credentials(self.sends_token) | {"ray_cluster_id": self.cluster_id}
                reply = await self._send(name, fields, metadata)
        except TimeoutError:
            raise Unavailable(f"The GCS at {self.address} does not answer in time.") from None
        except GRPCError as error:
            if error.status is Status.UNAUTHENTICATED:
                cause = "refuses the token" if self.token else "asks for a token"
                raise StoreRefused(
                    f"The GCS at {self.address} {cause}; give the agent the cluster's own."
                ) from None
            raise Unavailable(
                f"The GCS at {self.address} failed {name}: {error.message or error.status.name}."
            ) from None
        except _BROKEN as error:
            raise Unavailable(
                f"The GCS at {self.address} cannot be reached: {_cause(error)}."
            ) from None
        if reply.status.code not in (_OK, _NOT_FOUND):
            raise Unavailable(f"The GCS at {self.address} failed {name}: {reply.status.message}.")
        return reply if reply.status.code == _OK else None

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
            reply = await self._send("GetClusterId", {}, self._credentials(True))
            self.sends_token = bool(self.token)
        except GRPCError as error:
            if not (error.status is Status.UNAUTHENTICATED and self.token):
                raise
            reply = await self._send("GetClusterId", {}, {})
            self.sends_token = False
        return reply

    def _credentials(self, wanted: bool) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"} if wanted and self.token else {}

    async def _send(self, name: str, fields: dict[str, Any], metadata: dict[str, str]) -> Any:
        path, request, reply = messages.method(name)
        method: UnaryUnaryMethod[Any, Any] = UnaryUnaryMethod(self._channel, path, request, reply)
        # In a task of its own: grpclib reports a lost connection by cancelling the calling task,
        # which then counts as being cancelled for good, and may miss a real cancellation.
        call = asyncio.create_task(method(request(**fields), metadata=metadata))
        call.add_done_callback(lambda _: call.cancelled() or call.exception())
        try:
            await asyncio.wait([call])
        finally:
            call.cancel()
        return call.result()


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLError):
        return f"TLS failed with {error.reason}"
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return str(error).lower() or type(error).__name__


def _tls() -> ssl.SSLContext | None:
    """Ray's own settings. Both sides show the same certificate, and check it by one authority."""
    if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
        return None
    try:
        context = ssl.create_default_context(cafile=os.environ.get("RAY_TLS_CA_CERT"))
        context.load_cert_chain(
            os.environ["RAY_TLS_SERVER_CERT"], os.environ["RAY_TLS_SERVER_KEY"], password=""
        )
    except KeyError as error:
        raise ConfigError(f"RAY_USE_TLS is set, so {error.args[0]} must be set too.") from None
    except OSError as error:
        raise ConfigError(f"the RAY_TLS_* files cannot be loaded: {error.strerror}.") from None
    # Python 3.13 is stricter than gRPC about certificates that are made as Ray's manual shows.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["h2"])
    return context
