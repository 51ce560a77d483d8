"""The agent's end of the process that forks shims."""

import asyncio
import contextlib
import os
import socket
import sys
from pathlib import Path

import remora

_BOOT = "import sys; sys.path.append(sys.argv[1]); import remora.shim.spawner as s; s.main()"
_EXIT_SECONDS = 2


class Spawner:
    """Started for the first shim, and again for the next one if it has died."""

    def __init__(self) -> None:
        self._running: tuple[asyncio.subprocess.Process, socket.socket] | None = None
        self._starting = asyncio.Lock()

    async def fork(self) -> socket.socket:
        """Return the socket of a new shim. If that cannot be forked, the other end closes."""
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours)
            async with self._starting:
                self._running = _, control = self._running or await _start()
                try:
                    socket.send_fds(control, [b"!"], [theirs.fileno()])
                except ConnectionError:
                    await self.close()
            on_failure.pop_all()
        ours.setblocking(False)
        return ours

    async def close(self) -> None:
        if self._running:
            (process, control), self._running = self._running, None
            control.close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _EXIT_SECONDS)


async def _start() -> tuple[asyncio.subprocess.Process, socket.socket]:
    package_root = Path(remora.__file__).parent.parent
    ours, theirs = socket.socketpair()
    with theirs, contextlib.ExitStack() as on_failure:
        on_failure.enter_context(ours)
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", "-Xutf8", "-c", _BOOT, package_root),
            stdin=theirs.fileno(),
            stdout=asyncio.subprocess.DEVNULL,
            # An agent may itself run in a tree, and our shims must not be killed as its orphans.
            env={key: os.environ[key] for key in ("LD_LIBRARY_PATH",) if key in os.environ},
            cwd="/",
            start_new_session=True,
        )
        on_failure.pop_all()
    ours.setblocking(False)
    return process, ours
