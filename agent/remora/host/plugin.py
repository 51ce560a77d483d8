"""One plugin at run time, and the guards that keep its failures its own."""

import asyncio
import contextlib
import errno
import inspect
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Literal

from aiohttp import web

from remora.api import (
    DiskFull,
    PluginError,
    PluginStatus,
    RemoraError,
    Settings,
    Unavailable,
    now_ms,
    redact_urls,
)

_LONGEST_RESTART_SECONDS = 30.0
_CANCEL_SECONDS = 3.0


def describe(error: BaseException) -> str:
    if isinstance(error, RemoraError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r})"
    if isinstance(error, ModuleNotFoundError):
        return f"it needs the module {error.name!r}, which is not installed"
    return f"{type(error).__name__}: {error}".removesuffix(": ")


class Plugin:
    def __init__(self, name: str, distribution: str | None, version: str | None) -> None:
        self.name = name
        self.distribution = distribution
        self.version = version
        self.log = logging.getLogger(f"remora.{name}")
        self.state: Literal["running", "failed", "disabled"] = "running"
        self.settings = Settings()
        self.declared: dict[str, list[Any]] = {}
        self.exit_stack = contextlib.AsyncExitStack()
        self._tasks: set[asyncio.Task[None]] = set()
        self._last_error: str | None = None
        self._last_error_time: int | None = None

    def status(self) -> PluginStatus:
        return PluginStatus(
            name=self.name,
            state=self.state,
            distribution=self.distribution,
            version=self.version,
            last_error=self._last_error,
            last_error_time=self._last_error_time,
        )

    def report(self, problem: str, error: BaseException | None = None) -> None:
        problem = redact_urls(problem).encode(errors="replace").decode()[:1000]
        # A fault that repeats is logged once, and not at every retry.
        if problem != self._last_error:
            unexpected = None if isinstance(error, RemoraError) else error
            self.log.error("%s", problem, exc_info=unexpected)
        self._last_error, self._last_error_time = problem, now_ms()

    def fail(self, problem: str, error: BaseException | None = None) -> None:
        self.state = "failed"
        self.report(problem, error)

    def unavailable(self) -> Unavailable:
        cause = "is switched off" if self.state == "disabled" else f"failed: {self._last_error}"
        return Unavailable(f"This needs the plugin {self.name!r}, which {cause.rstrip('.')}.")

    async def call(
        self, what: str, function: Callable[..., Any], *arguments: Any, limit: float | None
    ) -> Any:
        """Run the plugin's code. Whatever goes wrong in it comes out as a `RemoraError`."""
        if self.state != "running":
            raise self.unavailable()
        timeout = asyncio.timeout(limit := getattr(function, "remora_time_limit", limit))
        try:
            async with timeout:
                result = function(*arguments)
                return await result if inspect.isawaitable(result) else result
        except (RemoraError, web.HTTPException):
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and _being_cancelled():
                raise
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise DiskFull("The agent's disk is full; make room and try again.") from None
            if timeout.expired():
                self.report(problem := f"{what} did not finish within {limit:g} s")
            else:
                self.report(problem := f"{what} failed: {describe(error)}", error)
            raise PluginError(f"In the plugin {self.name!r}, {problem.rstrip('.')}.") from None

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[None]:
        async def run() -> None:
            await self._run_task(lambda: work, _name_of(work))

        task = asyncio.create_task(run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())  # It may be cancelled before it starts.
        return task

    async def keep_running(
        self, work: Callable[[], Awaitable[object]], every: float | None, gate: asyncio.Event
    ) -> None:
        await gate.wait()
        pause = 0.0
        while self.state == "running":
            if not await self._run_task(work, _name_of(work)):
                pause = min(pause * 2 or 0.5, _LONGEST_RESTART_SECONDS)
                await asyncio.sleep(pause)
            elif every is None:
                return
            else:
                pause = 0.0
                await asyncio.sleep(every)

    async def _run_task(self, work: Callable[[], Awaitable[object]], name: str) -> bool:
        try:
            await work()
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and _being_cancelled():
                raise
            self.report(f"the task {name} failed: {describe(error)}", error)
            return False
        return True

    async def cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CANCEL_SECONDS)

    async def tear_down(self, limit: float) -> None:
        await self.cancel_tasks()
        try:
            async with asyncio.timeout(limit):
                await self.exit_stack.aclose()
        except (Exception, SystemExit) as error:
            self.log.error("its teardown failed: %s", describe(error), exc_info=error)


def _name_of(work: object) -> str:
    return getattr(work, "__qualname__", type(work).__name__)


def _being_cancelled() -> bool:
    """Tell our own cancellation from one that a plugin let escape from a task of its own."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
