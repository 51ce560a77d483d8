"""Reservations on one real Ray node, of the oldest and the newest version that we support."""

import asyncio
import json

import pytest

from remora.testing import eventually
from support.ray import Ray, run_in
from support.reservations import (
    bridge_of,
    gpus_of,
    in_driver,
    running,
    says,
    states_by_job,
    wait_until_nothing_is_reserved,
    wait_until_reserved,
)

NODE = ["--num-gpus=3", "--memory=1000000000", f"--resources={json.dumps({'licence': 1})}"]

on_newest = pytest.mark.parametrize("ray", ["minimal"], indirect=True)
on_both = pytest.mark.parametrize("ray", ["minimal", "old-minimal"], indirect=True)


@pytest.fixture(scope="module")
def ray(request):
    # Ids that are not 0, 1, 2 show that they are the node's, and not just counted off.
    with Ray(request.param, env={"CUDA_VISIBLE_DEVICES": "4,5,6"}) as ray:
        ray.start_head(*NODE)
        yield ray


async def stop_all(agent, ray, *ids):
    for id in ids:
        await agent.stop(id)
        await agent.wait_until(id, "STOPPED")
    await wait_until_nothing_is_reserved(ray)


@on_both
async def test_ray_sees_what_a_job_holds_and_what_it_waits_for(ray, start_agent):
    agent = await ray.start_agent(start_agent, config="[bridge]\nidle_timeout = 1")
    holder = await running(
        agent,
        entrypoint_num_cpus=1.5,
        entrypoint_memory=10**8,
        entrypoint_resources={"licence": 1},
    )
    next_up = await agent.submit("true", entrypoint_num_cpus=1)
    too_large = await agent.submit("true", entrypoint_num_cpus=64)

    assert await says(agent, next_up, "busy") == (
        "Waiting for 1 CPU: the nodes that offer that are busy."
    )
    await says(agent, too_large, "Waiting for 64 CPU: no node of the cluster offers that.")
    used = {"CPU": 1.5, "memory": 10**8, "licence": 1}
    states = {holder: "CREATED", next_up: "PENDING", too_large: "PENDING"}
    await wait_until_reserved(
        ray, lambda seen: (seen["used"], states_by_job(seen)) == (used, states)
    )

    async def status_shows_use_and_demand():
        status = (await run_in(ray.environment, "ray", "status", f"--address={ray.address}")).stdout
        return "1.5 reserved in placement groups" in status and "'CPU': 64" in status

    await eventually(status_shows_use_and_demand)
    await eventually(lambda: bridge_of(agent) is None)
    await agent.stop(holder)
    await agent.wait_until(next_up, "SUCCEEDED")
    await stop_all(agent, ray, too_large)


@on_both
async def test_jobs_at_once_get_their_own_gpus_and_keep_them_across_a_crash(ray, start_agent):
    agent = await ray.start_agent(start_agent)
    one, two = await asyncio.gather(*(running(agent, entrypoint_num_gpus=n) for n in (1, 2)))
    first, second = await gpus_of(agent, one), await gpus_of(agent, two)
    assert sorted([first[1:-1], *second[1:-1].split(",")]) == ["4", "5", "6"]

    halves = [
        await agent.submit('echo "[$CUDA_VISIBLE_DEVICES]"; sleep 600', entrypoint_num_gpus=0.5)
        for _ in range(2)
    ]
    await says(agent, halves[1], "busy")
    await agent.kill()
    await agent.start()
    await agent.stop(one)

    assert [await gpus_of(agent, id) for id in halves] == [first, first]
    await stop_all(agent, ray, two, *halves)


@on_newest
async def test_job_that_never_gets_its_resources_fails_at_the_start_timeout(ray, start_agent):
    agent = await ray.start_agent(start_agent, env={"RAY_JOB_START_TIMEOUT_SECONDS": "3"})

    job = await agent.wait_until(await agent.submit("true", entrypoint_num_gpus=8), "FAILED")

    assert job["error_type"] == "JOB_SUPERVISOR_ACTOR_START_TIMEOUT"
    assert "8 GPU" in job["message"]
    await wait_until_nothing_is_reserved(ray)


@on_both
async def test_selectors_work_or_are_refused_by_version(ray, start_agent):
    agent = await ray.start_agent(start_agent)
    body = {"entrypoint": "true", "entrypoint_label_selector": {"zone": "!east"}}

    reply = await agent.request("POST", "/api/jobs/", json=body)

    if ray.environment == "old-minimal":
        assert reply.status == 400
        assert "needs Ray 2.49 or newer, and this cluster runs 2.9.3" in reply.text
    else:
        await agent.wait_until(reply.json()["submission_id"], "SUCCEEDED")
        await wait_until_nothing_is_reserved(ray)


@on_newest
async def test_sweep_removes_our_abandoned_groups_and_no_others(ray, start_agent):
    agent = await ray.start_agent(start_agent)
    holder = await running(agent, entrypoint_num_cpus=1)
    [held] = (await wait_until_reserved(ray, lambda seen: len(seen["groups"]) == 1))["groups"]
    lost = f"remora/{held.split('/')[1]}/0123abcd/1/lost"
    strangers = ["remora/another-agent/4567cdef/1/unpublished", "not-ours"]
    connect = "import ray; ray.init(namespace='_ray_internal_remora')"
    await agent.kill()
    await in_driver(
        ray,
        f"{connect}\nfor name in {[*strangers, lost]}:\n"
        "  ray.util.placement_group([{'CPU': 0.1}], name=name, lifetime='detached').wait()",
    )

    await agent.start()

    await eventually(lambda: f"Removed the abandoned reservation {lost}" in agent.output)
    await wait_until_reserved(ray, lambda seen: seen["groups"].keys() == {held, *strangers})
    await in_driver(
        ray,
        f"{connect}\nfor name in {strangers}:\n"
        "  ray.util.remove_placement_group(ray.util.get_placement_group(name))",
    )
    await stop_all(agent, ray, holder)


@on_both
async def test_waiting_job_outlasts_a_frozen_and_then_replaced_head(ray, start_agent):
    agent = await ray.start_agent(start_agent)
    holder = await running(agent, entrypoint_num_cpus=2)
    id = await agent.submit("true", entrypoint_num_cpus=2)
    await says(agent, id, "busy")
    old_bridge = bridge_of(agent)

    ray.freeze()
    await says(agent, id, ray.address)
    await agent.run("true")
    await asyncio.to_thread(ray.kill)
    await asyncio.to_thread(ray.start_head, *NODE)

    await agent.wait_until(id, "SUCCEEDED")
    assert not old_bridge.is_running()
    await stop_all(agent, ray, holder)
