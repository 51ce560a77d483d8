"""Connections to the server, with redis-py's errors turned into ours."""

import contextlib
import ssl
from collections.abc import Iterator, Sequence
from typing import Any

import redis.asyncio as redis
from redis.exceptions import AuthenticationError, NoPermissionError, RedisError, ResponseError

from remora.api import ConfigError, StoreRefused, Unavailable
from remora.api.provisional import REDACTED
from remora_plugins.redis.settings import RedisSettings, Server

Command = Sequence[str | bytes | int]

_MOST_CONNECTIONS = 16
# The host limits each small call more tightly. This limits each step of a blob's transfer.
_STEP_SECONDS = 10
_REFUSALS = ("DB index is out of range", "without any password configured", "NOAUTH", "WRONGPASS")


class Connection:
    def __init__(self, server: Server, settings: RedisSettings) -> None:
        self._server = server
        self._pool = redis.BlockingConnectionPool(
            max_connections=_MOST_CONNECTIONS,
            timeout=None,
            host=server.host,
            port=server.port,
            db=server.database,
            username=server.user,
            password=server.password or None,
            protocol=2,
            socket_timeout=_STEP_SECONDS,
            socket_connect_timeout=_STEP_SECONDS,
            **(_tls_options(settings) if server.tls else {}),
        )
        self._client = redis.Redis(connection_pool=self._pool)

    async def aclose(self) -> None:
        with contextlib.suppress(RedisError, OSError):
            await self._pool.disconnect()

    async def call(self, *command: str | bytes | int) -> Any:
        with self._translate_errors():
            return await self._client.execute_command(*command)  # type: ignore[no-untyped-call]

    async def atomically(self, *commands: Command) -> list[Any]:
        with self._translate_errors():
            async with self._client.pipeline(transaction=True) as transaction:
                for command in commands:
                    transaction.execute_command(*command)
                return await transaction.execute()

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except RedisError as error:
            # A failed transaction quotes its command, and so a job's record, before the cause.
            cause = str(error).rpartition("caused error: ")[2].rstrip(". ")
            if self._server.password:
                cause = cause.replace(self._server.password, REDACTED)
            refused = isinstance(error, AuthenticationError | NoPermissionError)
            if refused or any(refusal in cause for refusal in _REFUSALS):
                raise StoreRefused(f"{self._server} refuses this agent: {cause}.") from None
            what = "answers with an error" if isinstance(error, ResponseError) else "is unreachable"
            raise Unavailable(f"{self._server} {what}: {cause}.") from None


def _tls_options(settings: RedisSettings) -> dict[str, Any]:
    # redis-py loads these files only as it connects, where a wrong path would look like an outage.
    context, key = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "tls_ca"
    try:
        if settings.tls_ca:
            context.load_verify_locations(settings.tls_ca)
        if settings.tls_cert:
            key = "tls_cert"
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        file = getattr(settings, key)
        raise ConfigError(f"cannot load [redis] {key} {file}: {error.strerror}.") from None
    return {
        "connection_class": redis.SSLConnection,
        "ssl_check_hostname": True,
        "ssl_ca_certs": settings.tls_ca,
        "ssl_certfile": settings.tls_cert,
        "ssl_keyfile": settings.tls_key,
    }
