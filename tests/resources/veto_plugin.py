"""A plugin that refuses every job."""

from remora.api import BadRequest, hookimpl

REMORA_API = 1


@hookimpl
async def accept_job():
    raise BadRequest("Not here.")
