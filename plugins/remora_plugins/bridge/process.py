"""One helper process as the agent sees it, from its start to its end."""

import asyncio
import itertools
import socket
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import msgspec

from remora.api import Agent, BadRequest, NotSupported, PluginError, RemoraError, Unavailable
from remora.api.provisional import auth_variables, child_process

_HELPER = Path(__file__).with_name("helper.py")
_LONGEST_REPLY_BYTES = 256 * 1024 * 1024
_CONNECTING = 0
_ERRORS: dict[str, type[RemoraError]] = {
    "invalid": BadRequest,
    "missing": NotSupported,
    "unavailable": Unavailable,
    "crash": PluginError,
}


class _Reply(msgspec.Struct, frozen=True):
    id: int
    result: Any = None
    error: str | None = None
    message: str = ""


class HelperProcess:
    """`run` owns the process, so cancelling a caller does not affect it."""

    def __init__(self, agent: Agent, *, start_timeout: float, idle_timeout: float) -> None:
        self._agent = agent
        self._idle_timeout = idle_timeout
        self._directory = agent.state_dir / "bridge"
        self._log = self._directory / "helper.log"
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(_CONNECTING + 1)
        self._pending: dict[int, asyncio.Future[_Reply]] = {}
        self._connecting = self._expect(_CONNECTING, "connect to Ray", start_timeout)
        self._idle: asyncio.TimerHandle | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._ended: _Reply | None = None

    @property
    def alive(self) -> bool:
        return self._ended is None

    async def call(
        self, script: Path, function: str, arguments: dict[str, Any], timeout: float
    ) -> Any:
        id = next(self._ids)
        request = msgspec.json.encode([id, str(script), function, arguments])
        if not self._connecting.done():
            await asyncio.shield(self._connecting)
        if self._ended:
            return _result_of(self._ended)
        assert self._writer
        self._writer.write(request + b"\n")
        return _result_of(await asyncio.shield(self._expect(id, f"finish {function}", timeout)))

    def end(self, reason: str, error: str = "unavailable") -> None:
        """Fail whatever is under way with `reason`, and have the process killed."""
        self._ended = self._ended or _Reply(_CONNECTING, error=error, message=reason)
        while self._pending:
            self._pending.popitem()[1].set_result(self._ended)
        if self._writer:
            self._writer.transport.abort()

    async def run(self, address: str, node_ip: str) -> None:
        cleanup = AsyncExitStack()
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                reader, self._writer = await asyncio.open_unix_connection(
                    sock=ours, limit=_LONGEST_REPLY_BYTES
                )
                await self._spawn(cleanup, theirs.fileno(), address, node_ip)
            with suppress(ConnectionError):
                while self.alive and (line := await reader.readline()).endswith(b"\n"):
                    self._deliver(msgspec.json.decode(line, type=_Reply))
            self._fail(f"The bridge to Ray ended unexpectedly; see {self._log}.")
        except (OSError, ValueError) as error:
            self._fail(f"The bridge to Ray failed: {error}.")
        finally:
            self.end("The agent is shutting down.")
            await cleanup.aclose()

    async def _spawn(self, cleanup: AsyncExitStack, channel: int, address: str, ip: str) -> None:
        self._directory.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            self._log.replace(self._log.with_suffix(".log.1"))
        with self._log.open("wb") as log:
            helper = child_process(
                *(self._agent.ray_python, _HELPER, str(channel), address, ip),
                env=self._agent.child_environment() | auth_variables(self._agent, address),
                # A directory with no code, because Ray puts it on its workers' import path.
                cwd=self._directory,
                stdout=log,
                stderr=log,
                pass_fds=[channel],
                start_new_session=True,  # `ray_python` may be a wrapper script, with children.
            )
            await cleanup.enter_async_context(helper)

    def _expect(self, id: int, task: str, timeout: float) -> asyncio.Future[_Reply]:
        # A timeout kills the helper: its thread cannot be interrupted, and must not act later.
        problem = f"The bridge did not {task} within {timeout:g} s, and was ended; see {self._log}."
        overdue = self._loop.call_later(timeout, self._fail, problem)
        reply = self._pending[id] = self._loop.create_future()
        reply.add_done_callback(lambda _: overdue.cancel())
        return reply

    def _deliver(self, reply: _Reply) -> None:
        if reply.id == _CONNECTING and reply.error:
            error = "missing" if reply.error == "missing" else "unavailable"
            self._fail(f"The bridge could not connect to Ray: {reply.message}", error)
        elif waiting := self._pending.pop(reply.id, None):
            waiting.set_result(reply)
            if self._idle:
                self._idle.cancel()
            self._idle = self._loop.call_later(self._idle_timeout, self._end_if_idle)

    def _end_if_idle(self) -> None:
        if not self._pending:
            self.end("The bridge was idle.")

    def _fail(self, problem: str, error: str = "unavailable") -> None:
        if self.alive:
            self._agent.report(problem)
        self.end(problem, error)


def _result_of(reply: _Reply) -> Any:
    if reply.error:
        raise _ERRORS[reply.error](reply.message)
    return reply.result
