"""Naming the plugin that blocks the event loop, while it still does."""

import asyncio
import contextlib
import itertools
import logging
import sys
import threading
import time
import traceback
from collections.abc import Iterator

from remora.host.plugins.attribution import Attribution
from remora.host.plugins.plugin import begin_call

log = logging.getLogger("remora")

_BLOCKED_SECONDS = 2
_RUNS_A_CALLBACK = asyncio.Handle._run.__code__
_CALLS_A_PLUGIN = begin_call.__code__


@contextlib.contextmanager
def monitor_loop(attribution: Attribution) -> Iterator[None]:
    """Sample the loop's stack once a second from a thread, which costs the loop nothing."""
    done = threading.Event()
    arguments = (threading.get_ident(), attribution, done)
    threading.Thread(target=_sample, args=arguments, name="loop-monitor", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _sample(loop_thread: int, attribution: Attribution, done: threading.Event) -> None:
    cpu_clock = time.pthread_getcpuclockid(loop_thread)
    earlier, cpu, repeats = None, time.clock_gettime(cpu_clock), 0
    while not done.wait(1):
        stack = list(traceback.walk_stack(sys._current_frames().get(loop_thread)))
        callback = next((frame for frame, _ in stack if frame.f_code is _RUNS_A_CALLBACK), None)
        # Samples are counted, not seconds, because the whole process may have been suspended.
        repeats = repeats + 1 if callback and callback is earlier else 0
        earlier, earlier_cpu, cpu = callback, cpu, time.clock_gettime(cpu_clock)
        # A call that keeps the GIL blocks this thread too, and shows only in the loop's CPU time.
        if callback and (repeats == _BLOCKED_SECONDS or cpu - earlier_cpu > _BLOCKED_SECONDS):
            # A plain hook runs on the stack of the plugin that has called it.
            inner = list(itertools.takewhile(lambda at: at[0].f_code is not _CALLS_A_PLUGIN, stack))
            plugin = attribution.first_in(reversed(inner))
            own = (entry for entry in stack if attribution.first_in([entry]) is plugin)
            frame, line = next(own)
            problem = (
                f"has blocked the event loop, and with it the whole agent, for "
                f"{_BLOCKED_SECONDS} s or more, at {frame.f_code.co_filename}:{line}"
            )
            if plugin:
                plugin.report(f"it {problem}; use asyncio.to_thread for slow calls")
            else:
                log.warning("Something %s.", problem)
