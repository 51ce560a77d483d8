"""The agent that holds the state directory, if there is one."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import msgspec
import psutil

from remora.api import AgentSettings, AgentStatus, ConfigError
from remora.api.provisional import join_address
from remora.host.http.token import existing_token

_ANSWER_SECONDS = 5
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass
class RunningAgent:
    pid: int
    address: tuple[str, int] | None
    """Where it listens; None if we may not look at its process."""
    answers: bool = False
    refuses_token: bool = False
    status: AgentStatus | None = None


async def find_running_agent(settings: AgentSettings, state_dir: Path) -> RunningAgent | None:
    pid = _lock_holder(state_dir / "lock")
    if pid is None:
        return None
    agent = RunningAgent(pid, _listening_address(pid))
    if agent.address and (answer := await read_route(agent.address, settings, "/remora/v1/status")):
        code, body = answer
        agent.answers, agent.refuses_token = True, code in (401, 403)
        with contextlib.suppress(msgspec.DecodeError):
            agent.status = msgspec.json.decode(body, type=AgentStatus)
    return agent


def _lock_holder(lock: Path) -> int | None:
    """Read /proc/locks, because taking the lock could make a starting agent fail."""
    try:
        pid, inode = int(lock.read_text()), lock.stat().st_ino
        locks = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
    except (OSError, ValueError):
        return None
    held = any(str(pid) == fields[4] and fields[5].endswith(f":{inode}") for fields in locks)
    return pid if held else None


def _listening_address(pid: int) -> tuple[str, int] | None:
    with contextlib.suppress(psutil.Error):
        sockets = psutil.Process(pid).net_connections("tcp")
        # The agent binds before any plugin can, so its socket has the lowest descriptor.
        for socket in sorted(sockets, key=lambda socket: socket.fd):
            if socket.status == psutil.CONN_LISTEN and socket.laddr:
                return socket.laddr.ip, socket.laddr.port
    return None


async def read_route(
    address: tuple[str, int], settings: AgentSettings, path: str
) -> tuple[int, bytes] | None:
    """Return the status and the body of the agent's answer, if it gives one."""
    headers = {}
    with contextlib.suppress(ConfigError):
        if token := existing_token(settings):
            headers["Authorization"] = f"Bearer {token}"
    host, port = address
    scheme = "https" if settings.tls_cert else "http"
    url = f"{scheme}://{join_address(_LOOPBACK_FOR.get(host, host), port)}{path}"
    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_ANSWER_SECONDS)) as session,
            # The certificate is not checked, because we know that this is the agent's socket.
            session.get(url, headers=headers, ssl=False) as response,
        ):
            return response.status, await response.read()
    return None
