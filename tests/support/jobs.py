"""Small steps that tests of jobs share."""

import contextlib
import sqlite3

import aiohttp

from remora.testing import eventually
from support.processes import processes_with


async def record(agent, id):
    return await agent.get(f"/remora/v1/jobs/{id}")


async def wait_for_output(agent, id, text):
    async def printed():
        return text in await agent.logs(id)

    await eventually(printed)


async def wait_for_message(agent, id, text):
    async def said():
        job = await agent.job(id)
        return text in job["message"] and job

    return await eventually(said)


async def wait_until_gone(agent, id):
    async def gone():
        return (await agent.request("GET", f"/api/jobs/{id}")).status == 404

    await eventually(gone)


async def survivors(agent, id):
    return processes_with("REMORA_JOB_UID", (await record(agent, id))["uid"])


def follow(agent, id):
    return agent.session.ws_connect(f"{agent.url}/api/jobs/{id}/logs/tail", headers=agent.auth)


async def frames_of(agent, id):
    """Follow a log to its clean end, and return its frames."""
    async with follow(agent, id) as socket:
        messages = [message async for message in socket]
    assert socket.close_code == 1000
    assert all(message.type is aiohttp.WSMsgType.TEXT for message in messages)
    return [message.data for message in messages]


async def directory_of(agent, id):
    return agent.state_dir / "work" / (await record(agent, id))["uid"]


async def files_of(agent, id, **query):
    listing = await agent.get(f"/remora/v1/jobs/{id}/files", params=query)
    return {file.pop("path"): file for file in listing["files"]}


async def no_directory_is_left(agent):
    await eventually(lambda: not any((agent.state_dir / "work").iterdir()))


def in_journal(agent, sql):
    """Run a statement in an agent's journal, and return its rows."""
    with (
        contextlib.closing(sqlite3.connect(agent.state_dir / "journal.sqlite")) as journal,
        journal,
    ):
        return journal.execute(sql).fetchall()
