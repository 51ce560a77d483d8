"""A thread pool for each plugin behind `asyncio.to_thread`, so that one cannot starve the rest."""

import asyncio
import inspect
import os
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from remora.host.plugins.attribution import Attribution
from remora.host.plugins.plugin import Plugin, current_plugin

T = TypeVar("T")

_THREADS = min(32, (os.cpu_count() or 1) + 4)  # As many as asyncio's own pool has.
_STUCK_SECONDS = 5


class PluginExecutor(ThreadPoolExecutor):
    """The event loop's default executor. Its own threads serve the host."""

    def __init__(self, attribution: Attribution) -> None:
        super().__init__(_THREADS, "remora")
        self._attribution = attribution
        self._pools: dict[Plugin, _Pool] = {}

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        # The stack comes first: a service runs in its caller's context, perhaps under a lock
        # that other callers need.
        stack = traceback.walk_stack(inspect.currentframe())
        plugin = self._attribution.first_in(stack) or current_plugin.get()
        if plugin is None:
            return super().submit(fn, *args, **kwargs)
        if plugin not in self._pools:
            self._pools[plugin] = _Pool(plugin)
        return self._pools[plugin].submit(fn, *args, **kwargs)


class _Pool(ThreadPoolExecutor):
    """Reports its plugin when every thread stays in one call for long."""

    def __init__(self, plugin: Plugin) -> None:
        super().__init__(_THREADS, plugin.name)
        self._plugin = plugin
        self._unfinished: set[Future[Any]] = set()
        self._checking = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        call = super().submit(fn, *args, **kwargs)
        self._unfinished.add(call)
        call.add_done_callback(self._unfinished.discard)
        if not self._checking:
            self._check(set())
        return call

    def _check(self, earlier: set[Future[Any]]) -> None:
        if sum(call.running() for call in earlier) >= _THREADS:
            self._plugin.report(
                f"all {_THREADS} of its threads have been busy for {_STUCK_SECONDS} s or more, "
                "so its further asyncio.to_thread calls wait"
            )
        self._checking = len(self._unfinished) >= _THREADS
        if self._checking:
            asyncio.get_running_loop().call_later(_STUCK_SECONDS, self._check, {*self._unfinished})
