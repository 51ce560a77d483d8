"""Steps that tests of several agents share."""

import asyncio
import json

from remora.testing import eventually

# A replaced store is given two periods, which must be enough on a busy machine.
BRISK = {"REMORA_CLUSTER_HEARTBEAT": "1s"}

# Stands in for Ray, and picks the node "b" for every job with resources, unless a file `hold`
# lies beside the plugin.
PLACER = """
from pathlib import Path

class Placer:
    def __init__(self, agent):
        self.agent = agent

    async def reserve(self, job, explain):
        while Path(__file__).with_name("hold").exists():
            await asyncio.sleep(0.05)
        nodes = await self.agent.require(Cluster).nodes()
        return Placement(agent_id=next(node.id for node in nodes if node.name == "b"))

@hookimpl
async def lifespan(agent):
    agent.provide(Reservations, Placer(agent))
    yield
"""


async def start_fleet(store, start_agent, names, *flags, **options):
    """Start an agent for each name, on a `Redis` or a `Ray`."""
    options["env"] = BRISK | options.get("env", {})
    starting = (store.start_agent(start_agent, *flags, node=name, **options) for name in names)
    return await asyncio.gather(*starting)


async def states(agent):
    return {node["name"]: node["state"] for node in await agent.get("/remora/v1/nodes")}


async def listed(agent):
    """Return every submission in Ray's list, as sorted pairs of id and status."""
    jobs = await agent.get("/api/jobs/")
    return sorted((job["submission_id"], job["status"]) for job in jobs if job["submission_id"])


async def try_submit(agent, id, entrypoint="true"):
    body = {"entrypoint": entrypoint, "submission_id": id}
    return await agent.request("POST", "/api/jobs/", json=body)


async def answers(agent, path, status, *, meanwhile=(503,)):
    """Wait until a GET has `status`. Any other than those of `meanwhile` fails the test."""

    async def answered():
        reply = await agent.request("GET", path)
        assert reply.status in (status, *meanwhile), f"{reply.status}: {reply.text}"
        return reply.status == status and reply

    return await eventually(answered)


def stored(redis, prefix):
    """Return our records in Redis whose keys have a prefix."""
    found = redis.call("HGETALL", "remora:1:values")
    return {k.decode(): json.loads(v) for k, v in found.items() if k.startswith(prefix.encode())}


async def published(redis, id, status):
    def copied():
        return (id, status) in {
            (job["id"], job["status"]) for job in stored(redis, "job/").values()
        }

    await eventually(copied)
