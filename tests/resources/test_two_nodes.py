"""Ray picks the node, and the job is handed to the agent there."""

import asyncio
import json
import random
from pathlib import Path

import aiohttp
import pytest

from remora.testing import eventually
from support.processes import processes_with, until_exists
from support.ray import Ray, run_in
from support.reservations import (
    gpus_of,
    priority,
    running,
    says,
    wait_until_nothing_is_reserved,
    wait_until_reserved,
)

WORKER = [
    "--num-cpus=8",
    "--num-gpus=2",
    f"--resources={json.dumps({'special': 1})}",
    "--labels=zone=west",
]
SPECIAL = {"entrypoint_resources": {"special": 1}}
QUICK = "[cluster]\nheartbeat = '300ms'\n"


@pytest.fixture(scope="module")
def ray():
    with Ray("minimal", env={"RAY_health_check_period_ms": "500"}) as ray:
        ray.start_head()
        ray.add_node("worker", *WORKER)
        yield ray


@pytest.fixture
async def head(ray, start_agent):
    return await ray.start_agent(start_agent, config=f"{QUICK}[resources]\nsweep_interval = 1")


@pytest.fixture
async def worker(ray, start_agent):
    return await ray.start_agent(start_agent, node="worker", config=QUICK)


async def record(agent, id):
    return await agent.get(f"/remora/v1/jobs/{id}")


async def node_that_ran(agent, **fields):
    id = await agent.submit("true", **fields)
    await agent.wait_until(id, "SUCCEEDED")
    return (await record(agent, id))["node"]


async def test_job_runs_where_ray_puts_it_with_that_nodes_gpus(ray, head, worker):
    ids = await asyncio.gather(*(running(head, entrypoint_num_gpus=1) for _ in range(2)))

    assert sorted([await gpus_of(head, id) for id in ids]) == ["[0]", "[1]"]
    assert [(await record(head, id))["node"] for id in ids] == ["worker", "worker"]
    assert await node_that_ran(head, entrypoint_label_selector={"zone": "west"}) == "worker"
    assert await node_that_ran(worker, entrypoint_label_selector={"zone": "!west"}) == "head"

    # Neither the old owner's sweep at its start nor the new one's takes the groups for lost.
    await asyncio.gather(head.restart(), worker.restart())
    # These wait for each agent's new bridge, as a sweep's removals do.
    for agent, zone in ((head, "!west"), (worker, "west")):
        await node_that_ran(agent, entrypoint_label_selector={"zone": zone})
    await wait_until_reserved(ray, lambda seen: seen["used"] == {"GPU": 2})
    for id in ids:
        assert await head.stop(id)
        await head.wait_until(id, "STOPPED")
    await wait_until_nothing_is_reserved(ray)


async def test_followers_from_before_the_hand_over_get_the_whole_log(ray, head, worker):
    holder = await running(worker, **SPECIAL)
    submit = ["job", "submit", f"--address={head.url}", "--submission-id=moves"]
    resources = f"--entrypoint-resources={json.dumps({'special': 1})}"
    command = ["--", "sh", "-c", "echo first; sleep 0.3; echo last; exit 3"]
    rays_client = asyncio.create_task(run_in("full", "ray", *submit, resources, *command))

    async def submitted():
        return (await head.request("GET", "/api/jobs/moves")).status == 200

    await eventually(submitted)
    await says(head, "moves", "busy")
    our_client = asyncio.create_task(head.cli("job", "logs", "--follow", "moves"))
    tail = f"{head.url}/api/jobs/moves/logs/tail"
    async with head.session.ws_connect(tail, headers=head.auth) as socket:
        await worker.stop(holder)
        text = "".join([message.data async for message in socket])

    assert (text, socket.close_code) == ("first\nlast\n", aiohttp.WSCloseCode.OK)
    assert (await head.job("moves"))["driver_exit_code"] == 3
    assert ((await rays_client).returncode, text in (await rays_client).stdout) == (1, True)
    assert (await our_client).stdout == text
    await wait_until_nothing_is_reserved(ray)


async def test_stop_at_any_moment_of_a_hand_over_ends_the_job(ray, head, worker):
    little = {"entrypoint_resources": {"special": 0.1}}
    assert await node_that_ran(head, **little) == "worker"

    async def stop_soon(delay):
        id = await head.submit("sleep 600", **little)
        await asyncio.sleep(delay)

        async def accepted():
            reply = await head.request("POST", f"/api/jobs/{id}/stop")
            return reply.status != 503 and reply.json()["stopped"]

        await eventually(accepted)
        await head.wait_until(id, "STOPPED")
        await worker.wait_until(id, "STOPPED")
        assert processes_with("REMORA_JOB_ID", id) == []

    for _ in range(5):
        await asyncio.gather(*(stop_soon(random.uniform(0, most)) for most in (0.02, 0.1, 0.3)))
    await wait_until_nothing_is_reserved(ray)


async def test_retry_stays_on_the_node_that_the_job_moved_to(ray, head, worker, tmp_path):
    only_head = {"entrypoint_label_selector": {"zone": "!west"}}
    holders = [await running(head, entrypoint_num_cpus=2, **only_head)]
    id = await head.submit(
        f"{until_exists(tmp_path / 'gate')}; [ $REMORA_JOB_ATTEMPT = 2 ]",
        entrypoint_num_cpus=1,
        metadata={"remora/backoff-limit": "1"},
    )
    await head.wait_until(id, "RUNNING")
    # This one takes the whole worker as soon as the first attempt ends, and the head is free.
    holders.append(await head.submit("sleep 600", entrypoint_num_cpus=8, **priority(1)))
    await says(head, holders[1], "busy")
    await head.stop(holders[0])
    (tmp_path / "gate").touch()

    await says(head, id, "busy")
    await head.stop(holders[1])

    await head.wait_until(id, "SUCCEEDED")
    assert (await record(head, id))["node"] == "worker"
    await wait_until_nothing_is_reserved(ray)


async def test_retry_waits_with_its_files_while_its_node_is_down(ray, head, start_agent, tmp_path):
    flags = ["--num-cpus=0", f"--resources={json.dumps({'spare': 1})}"]
    first, second = (ray.add_node(name, *flags) for name in ("first", "second"))
    agent = await ray.start_agent(start_agent, node="first", config=QUICK)
    id = await agent.submit(
        f"[ -e checkpoint ] || {{ touch checkpoint; {until_exists(tmp_path / 'gate')}; false; }}",
        entrypoint_resources={"spare": 1},
        metadata={"remora/backoff-limit": "1"},
    )
    await agent.wait_until(id, "RUNNING")
    await ray.start_agent(start_agent, node="second", config=QUICK)

    async def is_dead():
        return '"DEAD"' in (await head.request("GET", "/api/v0/nodes")).text

    ray.kill(first)
    await eventually(is_dead)
    (tmp_path / "gate").touch()
    await says(agent, id, "stays with the files")
    first = ray.add_node("first", *flags)

    await agent.wait_until(id, "SUCCEEDED")
    await wait_until_nothing_is_reserved(ray)
    ray.kill(first, second)


async def test_nodes_without_a_working_agent_are_passed_over(ray, start_agent):
    # To this head, a heartbeat vouches for its agent long after that is killed.
    head = await ray.start_agent(start_agent, config="[cluster]\nheartbeat = 60")
    # The worker is the emptier node, and so the one that Ray would pick.
    assert await node_that_ran(head, entrypoint_num_cpus=1) == "head"
    id = await head.submit("true", **SPECIAL)
    await says(head, id, "the node worker offers that, but it")

    worker = await ray.start_agent(start_agent, node="worker", config=QUICK)
    await head.wait_until(id, "SUCCEEDED")
    await worker.request("PUT", "/remora/v1/drain")
    id = await head.submit("true", **SPECIAL)
    await says(head, id, "the node worker offers that, but it is drained")
    await head.stop(id)

    await worker.request("DELETE", "/remora/v1/drain")
    assert await node_that_ran(head, **SPECIAL) == "worker"
    # A silent agent's job may still be running, so nobody else would release its reservation.
    await wait_until_nothing_is_reserved(ray)
    await worker.kill()
    await head.restart()
    assert await node_that_ran(head, entrypoint_num_cpus=1) == "head"
    await wait_until_nothing_is_reserved(ray)


async def test_job_that_the_picked_agent_refuses_runs_on_another_node(ray, head, start_agent):
    veto = {"veto": Path(__file__).with_name("veto_plugin.py")}
    await ray.start_agent(start_agent, node="worker", config=QUICK, plugins=veto)
    holder = await running(head, entrypoint_num_cpus=2, entrypoint_label_selector={"zone": "!west"})
    id = await head.submit("true", entrypoint_num_cpus=1)
    await eventually(lambda: "is not handed over: Not here." in head.output)

    await head.stop(holder)

    await head.wait_until(id, "SUCCEEDED")
    await wait_until_nothing_is_reserved(ray)


async def test_new_node_is_waited_for_and_its_death_leaks_nothing(ray, head, worker, start_agent):
    # More than the nodes have, as for an autoscaler to answer.
    id = await head.submit("sleep 600", entrypoint_resources={"rare": 1})
    await says(head, id, "no node of the cluster offers that")
    rare = f"--resources={json.dumps({'rare': 1})}"
    node = await asyncio.to_thread(ray.add_node, "new", rare)
    await says(head, id, "the node new offers that, but it has no agent")
    await wait_until_reserved(ray, lambda seen: seen["used"] == {"rare": 1})
    agent = await ray.start_agent(start_agent, node="new", config=QUICK)
    await head.wait_until(id, "RUNNING")

    await agent.kill()
    await asyncio.to_thread(ray.kill, node)

    await head.wait_until(id, "FAILED", timeout=120)
    await wait_until_nothing_is_reserved(ray)
