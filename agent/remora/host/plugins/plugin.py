"""One plugin at run time, and the guards that keep its failures its own."""

import asyncio
import errno
import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextvars import Context, ContextVar, copy_context
from typing import Any, Literal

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
from remora.api.provisional import exhaustion
from remora.discovery import describe

_LONGEST_RESTART_SECONDS = 30.0
_BETWEEN_WARNINGS_SECONDS = 60.0
# How long cancelled code gets to clean up before we go on without it. Code that has no time
# limit does long work, such as running an installer, and may need a while to end that.
_QUICK_CLEANUP_SECONDS = 0.25
_SLOW_CLEANUP_SECONDS = 5.0

_Outcome = tuple[Any, BaseException | None]
"""A result or an error. Raised in a task, `SystemExit` would stop the event loop."""

current_plugin: ContextVar["Plugin | None"] = ContextVar("current_plugin", default=None)
"""Whose hook, route or task is running. Tasks that those start inherit it."""


class Plugin:
    def __init__(
        self, name: str, distribution: str | None, version: str | None, module: str = ""
    ) -> None:
        self.name = name
        self.distribution = distribution
        self.version = version
        self.module = module
        self.log = logging.getLogger(f"remora.{name}")
        self.state: Literal["running", "failed", "disabled"] = "running"
        self.settings = Settings()
        self.hooks: set[str] = set()
        self.declared: dict[str, list[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._calls: set[asyncio.Task[Any]] = set()  # The loop holds tasks only weakly.
        self._last_error: str | None = None
        self._last_error_time: int | None = None
        self._quiet_until = 0.0
        self._ended = False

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
        # What follows from a failure must not hide its cause.
        if self.state != "failed":
            self._last_error, self._last_error_time = problem, now_ms()

    def fail(self, problem: str, error: BaseException | None = None) -> None:
        self.report(problem, error)
        self.state = "failed"
        for task in self._tasks:
            task.cancel()

    def blame(self, problem: str, error: BaseException | None = None) -> PluginError:
        """Report a fault, and return the error for whoever was waiting on the plugin."""
        self.report(problem, error)
        return PluginError(f"In the plugin {self.name!r}, {problem.rstrip('.')}.")

    def unavailable(self) -> Unavailable:
        cause = "is switched off" if self.state == "disabled" else f"failed: {self._last_error}"
        return Unavailable(f"This needs the plugin {self.name!r}, which {cause.rstrip('.')}.")

    async def call(
        self,
        what: str,
        function: Callable[..., Any],
        *arguments: Any,
        limit: float | None,
        deliberate: type[Exception] = RemoraError,
    ) -> Any:
        """Run the plugin's code. Whatever goes wrong in it comes out as a `RemoraError`.

        `deliberate` is a further kind of error that is an answer and not a fault.
        """
        if self.state != "running":
            raise self.unavailable()
        context = copy_context()
        result, error = context.run(begin_call, self, function, arguments)
        if result is not None and inspect.isawaitable(result):
            limit = getattr(function, "remora_time_limit", limit)
            result, error = await self._finish(what, result, limit, context)
        if error is None:
            return result
        if isinstance(error, RemoraError | deliberate):
            raise error
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFull("The agent's disk is full; make room and try again.")
        if shortage := exhaustion(error):
            if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + _BETWEEN_WARNINGS_SECONDS
                self.log.warning("%s failed: %s. %s", what, describe(error), shortage)
            raise shortage
        raise self.blame(f"{what} failed: {describe(error)}", error)

    async def _finish(
        self, what: str, work: Awaitable[Any], limit: float | None, context: Context
    ) -> _Outcome:
        """The work gets a task of its own, which we can leave if it ignores cancellation."""
        loop = asyncio.get_running_loop()
        # Every request comes through here, and `asyncio.wait` is measurably slower.
        over = asyncio.Event()
        task = loop.create_task(_outcome_of(work, over), context=context)
        timer = None if limit is None else loop.call_later(limit, over.set)
        self._calls.add(task)
        try:
            await over.wait()
        finally:
            if timer:
                timer.cancel()
            if cut_short := task.cancel():
                task.add_done_callback(self._calls.discard)
                cleanup_limit = _SLOW_CLEANUP_SECONDS if limit is None else _QUICK_CLEANUP_SECONDS
                await asyncio.wait([task], timeout=cleanup_limit)
                if limit is None and not task.done():
                    self.report(f"{what} did not end when it was cancelled")
            else:
                self._calls.discard(task)
        if cut_short:
            raise self.blame(f"{what} did not finish within {limit:g} s")
        return task.result()

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[None]:
        if not inspect.isawaitable(work):
            raise TypeError(f"spawn takes a coroutine, as in spawn(work()), not {work!r}")

        async def run() -> None:
            current_plugin.set(self)
            await self._run_task(lambda: work, _name_of(work))

        task = asyncio.create_task(run(), name=_name_of(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())  # It may be cancelled before it starts.
        if self.state != "running" or self._ended:
            task.cancel()
        return task

    def supervise(
        self, work: Callable[[], Awaitable[object]], every: float | None, gate: asyncio.Event
    ) -> None:
        async def keep_running() -> None:
            await gate.wait()
            pause = 0.0
            while self.state == "running":
                if not await self._run_task(work, name):
                    pause = min(pause * 2 or 0.5, _LONGEST_RESTART_SECONDS)
                    await asyncio.sleep(pause)
                elif every is None:
                    return
                else:
                    pause = 0.0
                    await asyncio.sleep(every)

        if not callable(work):
            raise TypeError(f"supervise takes a function, as in supervise(work), not {work!r}")
        name = _name_of(work)
        self.spawn(keep_running()).set_name(name)

    async def _run_task(self, work: Callable[[], Awaitable[object]], name: str) -> bool:
        try:
            await work()
        except GeneratorExit:
            raise
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and _being_cancelled():
                raise
            self.report(f"the task {name} failed: {describe(error)}", error)
            return False
        return True

    async def cancel_tasks(self) -> None:
        await self._cancel(self._tasks)

    async def end(self) -> None:
        """Cancel the tasks that have begun since `cancel_tasks`, and let no more begin."""
        self._ended = True
        await self._cancel([task for task in self._tasks if not task.cancelling()])

    async def _cancel(self, candidates: Iterable[asyncio.Task[None]]) -> None:
        if tasks := [task for task in candidates if task.cancel()]:
            _, still_running = await asyncio.wait(tasks, timeout=_SLOW_CLEANUP_SECONDS)
            for task in still_running:
                self.report(f"the task {task.get_name()} did not end when it was cancelled")


def begin_call(plugin: Plugin, function: Callable[..., Any], arguments: Sequence[Any]) -> _Outcome:
    current_plugin.set(plugin)
    try:
        return function(*arguments), None
    except BaseException as error:
        return None, error


async def _outcome_of(work: Awaitable[Any], over: asyncio.Event) -> _Outcome:
    try:
        return await work, None
    except BaseException as error:
        return None, error
    finally:
        over.set()


def _name_of(work: object) -> str:
    return getattr(work, "__qualname__", type(work).__name__).rpartition("<locals>.")[2]


def _being_cancelled() -> bool:
    """Tell our own cancellation from one that a plugin let escape from a task of its own."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
