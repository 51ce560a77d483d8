"""Admission against the node's declared capacity."""

import os

import pytest

from support.processes import until_exists
from support.reservations import gpus_of, running

CAPACITY = """
[resources]
num_cpus = 2
num_gpus = 2
memory = "1GiB"
custom = { licence = 1 }
labels = { zone = "west" }
"""
NO_GPUS_LISTED = {"CUDA_VISIBLE_DEVICES": None}


@pytest.fixture
async def node(start_agent):
    return await start_agent(config=CAPACITY, env=NO_GPUS_LISTED)


async def waiting(agent, entrypoint="true", **fields):
    id = await agent.submit(entrypoint, **fields)
    await still_waits(agent, id)
    return id


async def still_waits(agent, id):
    await agent.run("true")  # A job that was free to start would have by now.
    job = await agent.job(id)
    assert (job["status"], job["message"][:11]) == ("PENDING", "Waiting for")


async def test_job_says_what_it_waits_for_and_starts_when_that_is_free(node):
    holder = await running(node, entrypoint_num_cpus=1.5)
    id = await waiting(node, entrypoint_num_cpus=1, entrypoint_memory=2**29)

    assert (await node.job(id))["message"] == (
        "Waiting for 1 CPU, 512 MiB of memory: this node has 2 CPU, 1 GiB of memory, "
        "and other jobs hold too much of that."
    )
    await node.run("true", entrypoint_num_cpus=0.5)
    await node.stop(holder)
    await node.wait_until(id, "SUCCEEDED")


async def test_fractions_add_up_exactly(node):
    for _ in range(10):
        await running(node, entrypoint_resources={"licence": 0.1})
    await waiting(node, entrypoint_resources={"licence": 0.0001})


async def test_higher_priority_gets_what_is_freed_first(node):
    holder = await running(node, entrypoint_num_cpus=2)
    usual = await waiting(node, entrypoint_num_cpus=2)
    urgent = await waiting(
        node, "sleep 600", entrypoint_num_cpus=2, metadata={"remora/priority": "5"}
    )

    await node.stop(holder)

    await node.wait_until(urgent, "RUNNING")
    await still_waits(node, usual)


async def test_fractions_share_a_gpu_and_leave_the_other_whole(node):
    ids = [await running(node, entrypoint_num_gpus=amount) for amount in (0.5, 0.25, 1)]

    assert [await gpus_of(node, id) for id in ids] == ["[0]", "[0]", "[1]"]


async def test_a_reservation_takes_its_share_of_the_gpus_that_the_job_lists(node):
    env = {"env_vars": {"CUDA_VISIBLE_DEVICES": "4,6"}}
    ids = [await running(node, entrypoint_num_gpus=1, runtime_env=env) for _ in range(2)]

    assert [await gpus_of(node, id) for id in ids] == ["[4]", "[6]"]


async def test_a_fraction_is_never_pieced_together_from_two_gpus(node):
    await running(node, entrypoint_num_gpus=0.6)
    await running(node, entrypoint_num_gpus=0.6)
    await waiting(node, entrypoint_num_gpus=0.6)


async def test_gpus_are_those_that_the_agent_itself_may_see(start_agent):
    agent = await start_agent(env={"CUDA_VISIBLE_DEVICES": "5,GPU-7f"})

    assert await gpus_of(agent, await running(agent, entrypoint_num_gpus=2)) == "[5,GPU-7f]"


async def test_shares_survive_an_agent_crash(node, tmp_path):
    ends_unseen = await node.submit(until_exists(tmp_path / "gate"), entrypoint_num_gpus=1)
    await node.wait_until(ends_unseen, "RUNNING")
    survivor = await running(node, entrypoint_num_gpus=1)
    both = await waiting(node, entrypoint_num_gpus=2)

    await node.kill()
    (tmp_path / "gate").touch()
    await node.start()

    assert await node.run("echo $CUDA_VISIBLE_DEVICES", entrypoint_num_gpus=1) == "0\n"
    await still_waits(node, both)
    await node.stop(survivor)
    await node.wait_until(both, "SUCCEEDED")


async def test_waiting_job_fails_if_the_node_comes_back_too_small(node):
    await running(node, entrypoint_num_cpus=1)
    id = await waiting(node, entrypoint_num_cpus=2)

    await node.kill()
    node.env["REMORA_RESOURCES_NUM_CPUS"] = "1"
    await node.start()

    job = await node.wait_until(id, "FAILED")
    assert job["error_type"] == "JOB_SUPERVISOR_ACTOR_UNSCHEDULABLE"
    assert "this node has 1 CPU" in job["message"]


async def test_stopped_and_timed_out_waiters_keep_nothing(start_agent):
    agent = await start_agent(config=f"{CAPACITY}\n[jobs]\nstart_timeout = 2", env=NO_GPUS_LISTED)
    holder = await running(agent, entrypoint_num_cpus=2)
    stopped = await agent.submit("true", entrypoint_num_cpus=1)
    await agent.stop(stopped)
    late = await agent.submit("true", entrypoint_num_cpus=1)

    await agent.wait_until(stopped, "STOPPED")
    job = await agent.wait_until(late, "FAILED")
    assert job["error_type"] == "JOB_SUPERVISOR_ACTOR_START_TIMEOUT"
    assert "Waiting for 1 CPU" in job["message"]
    await agent.stop(holder)
    await agent.wait_until(holder, "STOPPED")
    await agent.run("true", entrypoint_num_cpus=2)


async def test_each_attempt_gives_its_share_back(node):
    await node.run(
        "[ $REMORA_JOB_ATTEMPT = 2 ]", entrypoint_num_cpus=2, metadata={"remora/backoff-limit": "1"}
    )


async def test_what_can_never_be_reserved_is_refused_at_once(node):
    refusals = [
        ({"num_cpus": 3}, "needs 3 CPU and can never start, because this node has 2 CPU"),
        ({"memory": 2**31}, "this node has 1 GiB of memory"),
        ({"resources": {"disk": 1}}, "this node has 0 disk"),
        ({"label_selector": {"zone": "!in(east, west)"}}, "this node has zone=west"),
        ({"label_selector": {"rack": "a"}}, "needs a node with rack=a"),
        ({"num_gpus": 1.5}, "entrypoint_num_gpus is 1.5, and above 1 it must be a whole number"),
        ({"num_cpus": 0.00001}, "entrypoint_num_cpus is 1e-05, and must be from 0.0001"),
        ({"memory": 2**62}, "entrypoint_memory is 4.61169e+18"),
        ({"resources": {"bundle": 1}}, "entrypoint_resources['bundle'] cannot be reserved"),
        ({"label_selector": {"a b": "c"}}, "has the key 'a b'"),
        ({"label_selector": {"zone": "in(a,"}}, "has 'in(a,' for 'zone'"),
    ]
    for fields, cause in refusals:
        body = {"entrypoint": "true", **{f"entrypoint_{k}": v for k, v in fields.items()}}
        reply = await node.request("POST", "/api/jobs/", json=body)
        assert (reply.status, cause in reply.text) == (400, True), reply.text

    assert await node.get("/api/jobs/") == []
    await node.run("true", entrypoint_label_selector={"zone": "in(east,west)", "rack": "!a"})


async def test_capacity_is_detected_where_it_is_not_declared(start_agent):
    one_cpu = str(min(os.sched_getaffinity(0)))
    agent = await start_agent(prefix=["taskset", "--cpu-list", one_cpu])

    await agent.run("true", entrypoint_num_cpus=0.1, entrypoint_memory=2**20)
    for fields in ({"entrypoint_num_cpus": 2}, {"entrypoint_memory": 2**48}):
        reply = await agent.request("POST", "/api/jobs/", json={"entrypoint": "true", **fields})
        assert "can never start" in reply.text


async def test_declaring_more_gpus_than_are_visible_is_a_config_error(start_agent):
    agent = await start_agent(config=CAPACITY, env={"CUDA_VISIBLE_DEVICES": "3"}, wait=False)

    assert await agent.exited() == 78
    assert "num_gpus is more than the 1 in CUDA_VISIBLE_DEVICES" in agent.output
