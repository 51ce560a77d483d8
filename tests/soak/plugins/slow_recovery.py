"""Holds up start-up for long enough that a queued job could run meanwhile."""

import asyncio

from remora.api import hookimpl

REMORA_API = 1


@hookimpl
async def recover(agent):
    await asyncio.sleep(3)
