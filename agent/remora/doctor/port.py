"""The port, and its TLS files."""

import contextlib

import psutil

from remora.api import AgentSettings, ConfigError
from remora.api.provisional import join_address, split_address
from remora.doctor.finding import Finding, ok, problem, warning
from remora.doctor.running import RunningAgent
from remora.host.errors import StartupError
from remora.host.http.listener import Listener, peer_tls


def check_port(settings: AgentSettings, running: RunningAgent | None) -> Finding:
    try:
        peer_tls(settings)
        Listener(settings).socket.close()
    except ConfigError as error:
        return problem(error, "Correct that setting, or the file that it names.")
    except StartupError as error:
        port = split_address(settings.listen)[1]
        if running and running.address and running.address[1] == port:
            return _check_responds(running, join_address(*running.address))
        cause = str(error).partition(";")[0]
        if holder := _port_owner(port):
            return problem(f"{cause}, by {holder}.", "Stop that, or set `listen` to another port.")
        return problem(f"{cause}.", "Set `listen` to a free port on an address of this machine.")
    if not (running and running.address):
        return ok(f"{settings.listen} is free.")
    if split_address(settings.listen)[1] == 0:
        return _check_responds(running, join_address(*running.address))
    return warning(
        f"{settings.listen} is free, and the running agent is on {join_address(*running.address)}.",
        "If `listen` was changed, restart the agent; its jobs carry on.",
    )


def _check_responds(running: RunningAgent, address: str) -> Finding:
    if running.answers:
        return ok(f"The running agent (process {running.pid}) answers on {address}.")
    return problem(
        f"The running agent (process {running.pid}) holds {address} and does not answer.",
        "Restart it; its jobs carry on.",
    )


def _port_owner(port: int) -> str | None:
    with contextlib.suppress(psutil.Error):
        for socket in psutil.net_connections("tcp"):
            listens = socket.status == psutil.CONN_LISTEN and socket.laddr
            if listens and listens.port == port and socket.pid:
                return f"{psutil.Process(socket.pid).name()} (process {socket.pid})"
    return None
