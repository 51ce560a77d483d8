"""Errors in tasks and callbacks that a plugin gave to asyncio itself, past our guards."""

import asyncio
import traceback
from collections.abc import Collection
from typing import Any

from remora.discovery import describe
from remora.host.plugins.plugin import Plugin


def report_unhandled_errors(plugins: Collection[Plugin]) -> None:
    """Show each error that reaches the event loop as the last error of the plugin behind it."""

    def handle(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if error is not None and (plugin := _plugin_behind(error, plugins)):
            plugin.report(f"a task of its own failed: {describe(error)}", error)
        else:
            loop.default_exception_handler(context)

    asyncio.get_running_loop().set_exception_handler(handle)


def _plugin_behind(error: BaseException, plugins: Collection[Plugin]) -> Plugin | None:
    """Return the plugin that is nearest, by package, to the outermost frame of any plugin's."""
    loaded = [plugin for plugin in plugins if plugin.state != "disabled"]
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = str(frame.f_globals.get("__name__"))
        shared = {plugin: _shared_depth(module, plugin.module) for plugin in loaded}
        if any(shared.values()):
            return max(shared, key=shared.__getitem__)
    return None


def _shared_depth(module: str, other: str) -> int:
    parts, others = module.split("."), other.split(".")
    return sum(parts[:depth] == others[:depth] for depth in range(1, len(parts) + 1))
