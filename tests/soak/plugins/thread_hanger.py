"""On request, makes `asyncio.to_thread` calls that hang, as calls to a dead server do."""

import asyncio
import threading

from remora.api import Routes, hookimpl

REMORA_API = 1
# More than asyncio's default executor has threads on any machine.
CALLS = 40

table = Routes()
released = threading.Event()


@hookimpl
def routes():
    return table


@table.post("/soak/hang")
async def hang(agent, request):
    released.clear()
    for _ in range(CALLS):
        agent.spawn(asyncio.to_thread(released.wait))
    return {}


@table.delete("/soak/hang")
async def release(agent, request):
    released.set()
    return {}
