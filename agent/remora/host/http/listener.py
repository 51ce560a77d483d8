"""The agent's socket, its TLS, and the URLs that lead to it."""

import errno
import ipaddress
import os
import socket
import ssl

from remora.api import AgentSettings, ConfigError
from remora.api.provisional import join_address, split_address
from remora.host.errors import StartupError


class Listener:
    """Bound at once, so that a taken port ends the agent before it has touched any job."""

    def __init__(self, settings: AgentSettings) -> None:
        host, port = _split("listen", settings.listen)
        self.tls = _server_tls(settings)
        self.socket = _bind(host, port)
        port = self.socket.getsockname()[1]
        on_all_interfaces = ipaddress.ip_address(self.socket.getsockname()[0]).is_unspecified
        local = ("127.0.0.1" if on_all_interfaces else host, port)
        advertised = (socket.gethostname(), port) if on_all_interfaces else local
        if given := settings.advertise_address:
            advertised = _split("advertise_address", _with_port(given, port))
        scheme = "https" if self.tls else "http"
        self.local_url = f"{scheme}://{join_address(*local)}"
        self.url = f"{scheme}://{join_address(*advertised)}"
        self.hosts = {local[0], advertised[0], socket.gethostname(), *settings.allowed_hosts}


def peer_tls(settings: AgentSettings) -> ssl.SSLContext | bool:
    """Return how other agents' certificates are checked: by `tls_ca`, else by the system's."""
    if not settings.tls_ca:
        return True
    try:
        return ssl.create_default_context(cafile=settings.tls_ca)
    except OSError as error:
        raise ConfigError(f"cannot load tls_ca {settings.tls_ca}: {error.strerror}.") from None


def _with_port(address: str, port: int) -> str:
    if address.count(":") > 1 and not address.startswith("["):
        return join_address(address, port)
    return address if ":" in address.rpartition("]")[2] else f"{address}:{port}"


def _split(setting: str, address: str) -> tuple[str, int]:
    try:
        return split_address(address)
    except ValueError as error:
        raise ConfigError(f"{setting}: {error}.") from None


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=1024, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        cause = (
            os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is unknown"
        )
        if error.errno == errno.EADDRINUSE:
            cause = "the port is already in use"
        raise StartupError(
            f"cannot listen on {join_address(host, port)}: {cause}; choose another with --listen."
        ) from None


def _server_tls(settings: AgentSettings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise ConfigError(
            f"cannot load tls_cert {settings.tls_cert} with its key: {error.strerror}."
        ) from None
    return context
