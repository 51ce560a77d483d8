"""Fanning job events out to plugins, each through a queue of its own."""

import asyncio

from aiosignal import Signal

from remora.api import JobEvent, PluginError, RemoraError
from remora.api.provisional import Implementation
from remora.host.plugins.plugin import Plugin

_MOST_QUEUED = 10_000


class Events:
    def __init__(self) -> None:
        self._signal: Signal[JobEvent] = Signal(self)

    def subscribe(self, plugin: Plugin, handler: Implementation, gate: asyncio.Event) -> None:
        inbox: asyncio.Queue[JobEvent] = asyncio.Queue(_MOST_QUEUED)

        async def receive(event: JobEvent) -> None:
            if not inbox.full():
                inbox.put_nowait(event)
            elif plugin.state == "running":
                plugin.report(f"job_changed is {_MOST_QUEUED} events behind, so it misses some")

        async def deliver_events() -> None:
            while True:
                event = await inbox.get()
                try:
                    await handler(event=event)
                except PluginError:
                    pass  # The guard has reported it.
                except RemoraError as error:
                    plugin.report(f"job_changed failed: {error}")

        self._signal.append(receive)
        plugin.supervise(deliver_events, None, gate)

    def freeze(self) -> None:
        self._signal.freeze()

    async def announce(self, event: JobEvent) -> None:
        await self._signal.send(event)
