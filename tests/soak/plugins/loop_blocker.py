"""On request, blocks the event loop."""

import time

from remora.api import Routes, hookimpl

REMORA_API = 1

table = Routes()


@hookimpl
def routes():
    return table


@table.post("/soak/block")
async def block(agent, request):
    time.sleep(4)
    return {}
