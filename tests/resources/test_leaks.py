"""No reservation leaks, whenever a job is stopped and whatever dies meanwhile."""

import asyncio
import contextlib
import random

import aiohttp
import psutil

from remora.testing import eventually
from support.reservations import bridge_of, in_driver, reserved, wait_until_nothing_is_reserved

JOBS = 200
AT_ONCE = 8
JOBS_BETWEEN_KILLS = 25

# Of the groups that are removed as soon as they are asked for, Ray strands about one in fifty.
STRAND_BUNDLES = """
import random, time, uuid
from concurrent.futures import ThreadPoolExecutor
import ray
from ray.util import placement_group, remove_placement_group

def ask_and_remove(_):
    group = placement_group([{"CPU": 0.001}], name=f"remora/@gone/{uuid.uuid4().hex}/1/job")
    time.sleep(random.uniform(0, 0.003))
    remove_placement_group(group)

ray.init(log_to_driver=False)
with ThreadPoolExecutor(8) as threads:
    list(threads.map(ask_and_remove, range(200)))
"""


async def insist(agent, path, **options):
    """Send a POST until an agent is there to answer it."""

    async def answered():
        with contextlib.suppress(aiohttp.ClientError):
            reply = await agent.request("POST", path, **options)
            assert reply.status in (200, 503) or "already exists" in reply.text, reply.text
            return reply.status != 503

    await eventually(answered)


async def has_started(agent, id):
    with contextlib.suppress(aiohttp.ClientError):
        return (await agent.job(id))["status"] != "PENDING"


async def test_all_resources_return_after_200_stops_and_some_kills(minimal_ray, start_agent):
    # With no periodic sweep to hide a leak.
    agent = await minimal_ray.start_agent(start_agent, config="[resources]\nsweep_interval = '1d'")
    seed = random.randrange(2**32)
    print(f"seed {seed}")
    chance = random.Random(seed)
    numbers, stopped = iter(range(JOBS)), []

    async def submit_and_stop():
        for number in numbers:
            id = f"job-{number}"
            cpus = chance.choice([0.1, 0.25, 0.5, 1])
            body = {"entrypoint": "sleep 600", "submission_id": id, "entrypoint_num_cpus": cpus}
            await insist(agent, "/api/jobs/", json=body)
            # Some wait for their start, or all would be stopped while a bridge starts.
            if number % 3 == 0:
                await eventually(lambda id=id: has_started(agent, id), timeout=120)
            await asyncio.sleep(chance.uniform(0, chance.choice([0.005, 0.05, 0.3])))
            await insist(agent, f"/api/jobs/{id}/stop")
            stopped.append(id)

    async def kill_now_and_then():
        for round in range(1, JOBS // JOBS_BETWEEN_KILLS):
            await eventually(lambda round=round: len(stopped) >= round * JOBS_BETWEEN_KILLS, 200)
            if round % 2:
                with contextlib.suppress(psutil.NoSuchProcess):
                    (await eventually(lambda: bridge_of(agent))).kill()
            else:
                await agent.kill()
                await agent.start()

    await asyncio.gather(kill_now_and_then(), *(submit_and_stop() for _ in range(AT_ONCE)))

    for id in stopped:
        await agent.wait_until(id, "STOPPED")
    await wait_until_nothing_is_reserved(minimal_ray)
    records = (await agent.get("/remora/v1/jobs?limit=1000"))["jobs"]
    started = sum(any(a["start_time"] for a in job["attempts"]) for job in records)
    assert JOBS // 3 <= started < len(records) == JOBS
    await agent.run("true", entrypoint_num_cpus=2)
    await wait_until_nothing_is_reserved(minimal_ray)
    assert (await agent.plugin("resources"))["last_error"] is None


async def test_bundles_that_ray_strands_are_freed(minimal_ray, start_agent):
    async def strand_some():
        await in_driver(minimal_ray, STRAND_BUNDLES)
        return (await reserved(minimal_ray))["used"]

    await eventually(strand_some, timeout=120)
    config = "[resources]\nsweep_interval = '1d'"
    agent = await minimal_ray.start_agent(start_agent, config=config)
    await wait_until_nothing_is_reserved(minimal_ray)

    await eventually(strand_some, timeout=120)
    await agent.run("true", entrypoint_num_cpus=2)
    await wait_until_nothing_is_reserved(minimal_ray)
