"""Takes 50 ms over each change of a job whose metadata names a file, and appends it there."""

import asyncio

from remora.api import hookimpl

REMORA_API = 1


@hookimpl
async def job_changed(agent, event):
    if path := (event.metadata or {}).get("append-changes-to"):
        await asyncio.sleep(0.05)
        with open(path, "a") as file:
            file.write(
                f"{event.sequence} {event.id} {'deleted' if event.deleted else event.status}\n"
            )
