"""The queue's order on real Ray, and reservations that go from job to job."""

import asyncio
import json
from collections import Counter

import pytest

from remora.testing import eventually
from support.jobs import record
from support.processes import until_exists
from support.ray import Ray
from support.reservations import (
    in_driver,
    noting,
    priority,
    running,
    says,
    start_order,
    states_by_job,
    wait_until_nothing_is_reserved,
    wait_until_reserved,
)

ONE_GPU = {"entrypoint_num_gpus": 1}
ALL_CPUS = {"entrypoint_num_cpus": 2}
ONLY_HEAD = {"entrypoint_resources": {"home": 1}}
ANYWHERE = {"metadata": {"remora/placement": "any"}}

on_newest = pytest.mark.parametrize("ray", ["minimal"], indirect=True)
on_both = pytest.mark.parametrize("ray", ["minimal", "old-minimal"], indirect=True)


@pytest.fixture(scope="module")
def ray(request):
    with Ray(request.param) as ray:
        ray.start_head(f"--resources={json.dumps({'home': 1})}")
        ray.add_node("worker", "--num-cpus=0", "--num-gpus=1")
        yield ray


@on_both
async def test_jobs_start_in_order_and_pass_one_reservation_on(ray, start_agent, tmp_path):
    head, order = await ray.start_agent(start_agent), tmp_path / "order"
    holder = await running(head, **ALL_CPUS)
    ids = [await head.submit(noting(order, number), **ALL_CPUS) for number in range(6)]
    ids.append(await head.submit(noting(order, "urgent"), **ALL_CPUS, **priority(9)))
    last = await head.submit("sleep 600", **ALL_CPUS)
    await says(head, last, "busy")

    await head.stop(holder)

    assert await start_order(head, order, ids) == ["urgent", *"012345"]
    await head.wait_until(last, "RUNNING")
    await head.kill()
    await head.start()

    await wait_until_reserved(ray, lambda seen: states_by_job(seen) == {holder: "CREATED"})
    await head.stop(last)
    await wait_until_nothing_is_reserved(ray)


@on_newest
async def test_large_urgent_job_is_not_starved_by_small_ones(ray, start_agent, tmp_path):
    head, order = await ray.start_agent(start_agent), tmp_path / "order"
    holders = [await running(head, entrypoint_num_cpus=1) for _ in range(2)]
    ids = [await head.submit(noting(order, "small"), entrypoint_num_cpus=1) for _ in range(3)]
    await says(head, ids[-1], "busy")
    ids.append(await head.submit(noting(order, "large"), **ALL_CPUS, **priority(1)))

    await head.stop(holders[0])
    await says(head, ids[0], "set aside")
    await head.stop(holders[1])

    assert await start_order(head, order, ids) == ["large", *["small"] * 3]
    await wait_until_nothing_is_reserved(ray)


@on_both
async def test_rays_own_work_gets_its_turn_in_a_stream_of_jobs(ray, start_agent):
    head = await ray.start_agent(start_agent)
    stream = await head.submit(
        "sleep 0.3", entrypoint_num_cpus=1, metadata={"remora/array": "1-100000%6"}
    )
    await head.wait_until(f"{stream}_2", "SUCCEEDED")

    work = """import ray
ray.init()
print(ray.get(ray.remote(num_cpus=2)(lambda: "task").remote(), timeout=60))
print(ray.util.placement_group([{"CPU": 1}, {"CPU": 1}]).wait(50))"""
    assert (await in_driver(ray, work)).split() == ["task", "True"]

    await head.run("true", entrypoint_num_cpus=1, **priority(1))
    await head.stop(stream)
    await head.wait_until(stream, "STOPPED")
    await wait_until_nothing_is_reserved(ray)


@on_newest
async def test_after_a_restart_an_urgent_job_gets_the_slot_first(ray, start_agent, tmp_path):
    head, order = await ray.start_agent(start_agent, "--max-running-jobs=1"), tmp_path / "order"
    holder = await head.submit(until_exists(tmp_path / "go"))
    await head.wait_until(holder, "RUNNING")
    ids = [await head.submit(noting(order, "plain"))]
    ids.append(await head.submit(noting(order, "urgent"), **ALL_CPUS, **priority(9)))
    await head.kill()
    (tmp_path / "go").touch()
    await eventually(lambda: any("cause" in f.read_text() for f in head.state_dir.glob("trees/*")))

    await head.start()

    assert await start_order(head, order, ids) == ["urgent", "plain"]
    await wait_until_nothing_is_reserved(ray)


@on_newest
async def test_order_and_passing_on_hold_across_agents(ray, start_agent, tmp_path):
    head, worker = await asyncio.gather(
        ray.start_agent(start_agent), ray.start_agent(start_agent, node="worker")
    )
    order, holder = tmp_path / "order", await running(head, **ONE_GPU)
    jobs = [(head, "a", 0), (worker, "b", 0), (head, "c", 0), (worker, "d", 0), (head, "e", 9)]
    ids = [
        await to.submit(noting(order, f"{name}$CUDA_VISIBLE_DEVICES"), **ONE_GPU, **priority(n))
        for to, name, n in jobs
    ]
    await says(head, ids[-1], "busy")

    await head.stop(holder)

    assert await start_order(head, order, ids) == ["e0", "a0", "b0", "c0", "d0"]
    await wait_until_nothing_is_reserved(ray)


@on_newest
async def test_anywhere_fills_the_slots_and_a_waiting_job_holds_nothing(ray, start_agent):
    head, _ = await asyncio.gather(
        *(ray.start_agent(start_agent, "--max-running-jobs=2", node=n) for n in ("head", "worker"))
    )
    ids = [await head.submit("sleep 600", **ANYWHERE) for _ in range(4)]
    for id in ids:
        await head.wait_until(id, "RUNNING")
    nodes = {id: (await record(head, id))["node"] for id in ids}
    assert Counter(nodes.values()) == {"head": 2, "worker": 2}

    waiter = await head.submit("true", **ONLY_HEAD)
    await says(head, waiter, "has a free slot")
    await wait_until_reserved(ray, lambda seen: "home" not in seen["used"])
    later = await head.submit("sleep 600")
    await head.stop(next(id for id in ids if nodes[id] == "head"))

    await head.wait_until(waiter, "SUCCEEDED")
    await head.wait_until(later, "RUNNING")
    for id in [*ids, later]:
        await head.stop(id)
    await wait_until_nothing_is_reserved(ray)


@on_newest
async def test_by_default_only_what_no_node_could_hold_times_out(ray, start_agent):
    head = await ray.start_agent(start_agent, config="[jobs]\ninfeasible_timeout = 1")
    holder = await running(head, **ALL_CPUS)
    patient = await head.submit("true", **ALL_CPUS)

    job = await head.wait_until(await head.submit("true", entrypoint_num_cpus=3), "FAILED")

    assert job["error_type"] == "JOB_SUPERVISOR_ACTOR_START_TIMEOUT"
    assert "no node of the cluster offers that" in job["message"]
    await head.stop(holder)
    await head.wait_until(patient, "SUCCEEDED")
    await wait_until_nothing_is_reserved(ray)


@on_newest
async def test_only_the_first_waiting_group_may_take_room_that_exists(ray, start_agent):
    head = await ray.start_agent(start_agent)
    holder = await running(head, **ALL_CPUS)
    ids = [await head.submit("true", entrypoint_num_cpus=1) for _ in range(4)]

    async def ray_has_tried_them_all():
        groups = (await head.get("/api/v0/placement_groups?detail=1"))["data"]["result"]["result"]
        pending = (group for group in groups if group["state"] == "PENDING")
        states = Counter(group["stats"]["scheduling_state"] for group in pending)
        return states == {"NO_RESOURCES": 1, "INFEASIBLE": 3}

    await eventually(ray_has_tried_them_all)
    await head.stop(holder)
    for id in ids:
        await head.wait_until(id, "SUCCEEDED")
    await wait_until_nothing_is_reserved(ray)
