"""The agent's end of the process that forks shims."""

import asyncio
import fcntl
import json
import os
import sys
from pathlib import Path
from typing import Any

import remora
from remora.host.errors import StartupError

_BOOT = "import sys; sys.path.append(sys.argv[1]); import remora.shim.spawner as s; s.main()"
_EARLIER_LAUNCHES_SECONDS = 30


class Spawner:
    """Started by the first launch, and again by the next one if it has died."""

    def __init__(self, lock_path: Path) -> None:
        self._lock = os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o600)
        self._process: asyncio.subprocess.Process | None = None
        self._reader: asyncio.Task[None] | None = None
        self._replies: dict[str, asyncio.Future[int | None]] = {}
        self._starting = asyncio.Lock()

    async def wait_for_earlier_launches(self) -> None:
        """Return once no shim that an earlier agent asked for can still appear."""
        for _ in range(_EARLIER_LAUNCHES_SECONDS * 100):
            try:
                return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                await asyncio.sleep(0.01)
        raise StartupError("the last agent's remora-spawner process is stuck; end it and retry.")

    async def launch(self, request: dict[str, Any]) -> None:
        """Return once the request's record exists or never will. Raise OSError with a cause."""
        async with self._starting:
            process = self._process or await self._start()
        assert process.stdin
        reply = self._replies.get(request["record"])
        if reply is None:
            reply = self._replies[request["record"]] = asyncio.get_running_loop().create_future()
            message = json.dumps(request).encode()
            process.stdin.write(len(message).to_bytes(4, "big") + message)
        if number := await asyncio.shield(reply):
            raise OSError(number, os.strerror(number))

    async def settle(self, record: str) -> None:
        """Wait out a launch whose caller was cancelled."""
        if reply := self._replies.get(record):
            await asyncio.shield(reply)

    async def close(self) -> None:
        if self._process and self._process.stdin and self._reader:
            self._process.stdin.close()
            await asyncio.wait([self._reader], timeout=2)
        os.close(self._lock)

    async def _start(self) -> asyncio.subprocess.Process:
        package_root = Path(remora.__file__).parent.parent
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", "-Xutf8", "-c", _BOOT, package_root, str(self._lock)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            pass_fds=[self._lock],
            # An agent may itself run in a tree, and our shims must not be killed as its orphans.
            env={key: os.environ[key] for key in ("LD_LIBRARY_PATH",) if key in os.environ},
            cwd="/",
            start_new_session=True,
        )
        self._reader = asyncio.create_task(self._read_replies(self._process))
        return self._process

    async def _read_replies(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout
        async for line in process.stdout:
            record, error_number = json.loads(line)
            self._replies.pop(record).set_result(error_number)
        # The pipe closes only after each forked shim has made its record or died.
        self._process = None
        while self._replies:
            self._replies.popitem()[1].set_result(None)
        await process.wait()
