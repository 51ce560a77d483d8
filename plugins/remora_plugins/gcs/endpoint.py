"""Calling one of Ray's gRPC servers, with Ray's TLS settings."""

import asyncio
import contextlib
import os
import ssl
from collections.abc import AsyncIterator
from typing import Any

from google.protobuf.message import DecodeError
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Status
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError
from h2.exceptions import H2Error

from remora.api import StoreRefused, Unavailable
from remora.api.provisional import ray_tls, split_address
from remora_plugins.gcs import wire

_BROKEN = (OSError, StreamTerminatedError, ProtocolError, H2Error, DecodeError)


class Endpoint:
    """`kind` names the server in errors."""

    def __init__(self, kind: str, address: str, token: str | None) -> None:
        self.address = address
        self.token = token
        self.title = f"The {kind} at {address}"
        self._channel = Channel(*split_address(address), ssl=ray_tls())

    def close(self) -> None:
        """Drop the socket. The next call makes a new one."""
        self._channel.close()

    @property
    def credentials(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"} if self.token else {}

    @contextlib.asynccontextmanager
    async def calling(self, name: str, timeout: float | None) -> AsyncIterator[None]:
        """Limit the time of a block that sends, and raise its failures as `Unavailable`."""
        try:
            async with asyncio.timeout(timeout):
                yield
        except TimeoutError:
            raise Unavailable(f"{self.title} does not answer in time.") from None
        except GRPCError as error:
            if error.status is Status.UNAUTHENTICATED:
                cause = "refuses the token" if self.token else "asks for a token"
                raise StoreRefused(
                    f"{self.title} {cause}; give the agent the cluster's own."
                ) from None
            cause = error.message or error.status.name
            raise Unavailable(f"{self.title} failed {name}: {cause}.") from None
        except _BROKEN as error:
            raise Unavailable(f"{self.title} cannot be reached: {_cause(error)}.") from None

    async def send(
        self, proto: str, name: str, fields: dict[str, Any], metadata: dict[str, str]
    ) -> Any:
        path, request, reply = wire.proto(proto).methods[name]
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
