"""Errors in tasks and callbacks that a plugin gave to asyncio itself, past our guards."""

import asyncio
import traceback
from typing import Any

from remora.discovery import describe
from remora.host.plugins.attribution import Attribution


def report_unhandled_errors(attribution: Attribution) -> None:
    """Show each error that reaches the event loop as the last error of the plugin behind it."""

    def handle(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if error is not None and (
            plugin := attribution.first_in(traceback.walk_tb(error.__traceback__))
        ):
            plugin.report(f"a task of its own failed: {describe(error)}", error)
        else:
            loop.default_exception_handler(context)

    asyncio.get_running_loop().set_exception_handler(handle)
