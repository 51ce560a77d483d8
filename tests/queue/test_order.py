"""Who starts next on one node without Ray, and for how long a job may wait."""

import signal

import pytest

from remora.testing import eventually
from support.arrays import (
    IN_TURN,
    order_around_an_array,
    patient_with_successors,
    submit_array,
    wait_for_counts,
)
from support.jobs import wait_for_message
from support.plugins import write_plugins
from support.processes import until_exists
from support.reservations import noting, priority, running, start_order

CAPACITY = "[resources]\nnum_cpus = 4\nnum_gpus = 2\n"
TIMED_OUT = "JOB_SUPERVISOR_ACTOR_START_TIMEOUT"


@pytest.fixture
def start_node(start_agent):
    def start(*flags, config=""):
        return start_agent(*flags, config=CAPACITY + config, env={"CUDA_VISIBLE_DEVICES": None})

    return start


async def is_pending(agent, id):
    await agent.run("true")  # A job that was free to start would have by now.
    return (await agent.job(id))["status"] == "PENDING"


async def test_jobs_start_by_priority_then_age_whatever_they_need(start_node, tmp_path):
    node, order = await start_node("--max-running-jobs=1"), tmp_path / "order"
    holder = await running(node, entrypoint_num_cpus=4)
    needs = {"a": {"entrypoint_num_cpus": 4}, "b": {}, "c": {"entrypoint_num_gpus": 1}, "d": {}}
    needs |= {"urgent": {"entrypoint_num_cpus": 1, **priority(9)}, "plain": priority(5)}
    ids = [await node.submit(noting(order, name), **fields) for name, fields in needs.items()]

    await node.kill()
    await node.start()
    await node.stop(holder)

    assert await start_order(node, order, ids) == ["urgent", "plain", "a", "b", "c", "d"]


async def test_large_job_lets_three_small_ones_go_ahead_and_no_more(start_node, tmp_path):
    node, order = await start_node(), tmp_path / "order"
    holder = await running(node, entrypoint_num_cpus=1)
    large = await node.submit(noting(order, "large"), entrypoint_num_cpus=4)
    for _ in range(3):
        await node.run(noting(order, "small"), entrypoint_num_cpus=1)
    last = await node.submit(noting(order, "last"), entrypoint_num_cpus=1)

    await wait_for_message(node, last, "set aside for work that is ahead in the queue")
    await node.stop(holder)

    assert await start_order(node, order, [large, last]) == [*["small"] * 3, "large", "last"]


async def test_lower_priority_gets_only_what_the_waiting_job_does_not_need(start_node):
    node = await start_node()
    await running(node, entrypoint_num_gpus=1)
    await node.submit("true", entrypoint_num_gpus=2, entrypoint_num_cpus=1, **priority(1))

    await running(node, entrypoint_num_cpus=3)

    assert await is_pending(node, await node.submit("true", entrypoint_num_cpus=1))
    assert await is_pending(node, await node.submit("true", entrypoint_num_gpus=0.1))


async def test_room_is_kept_for_as_many_equal_jobs_as_the_node_could_run(start_node):
    node = await start_node()
    await running(node, entrypoint_num_gpus=2)
    for _ in range(3):
        await node.submit("true", entrypoint_num_gpus=1, entrypoint_num_cpus=1, **priority(1))

    await running(node, entrypoint_num_cpus=2)

    assert await is_pending(node, await node.submit("true", entrypoint_num_cpus=1))


async def test_fractions_cannot_keep_a_job_from_a_whole_gpu(start_node):
    node = await start_node(config="max_passes = 0")
    await running(node, entrypoint_num_gpus=0.6)
    on_second = await running(node, entrypoint_num_gpus=0.5)
    whole = await node.submit("echo $CUDA_VISIBLE_DEVICES; sleep 600", entrypoint_num_gpus=1)

    assert await node.run("echo $CUDA_VISIBLE_DEVICES", entrypoint_num_gpus=0.4) == "0\n"
    assert await is_pending(node, await node.submit("sleep 600", entrypoint_num_gpus=0.5))
    await node.stop(on_second)
    await node.wait_until(whole, "RUNNING")


async def test_waiting_job_takes_no_slot_and_does_not_hold_up_a_drain(start_node):
    node = await start_node("--max-running-jobs=2")
    holder = await running(node, entrypoint_num_cpus=4)
    waiter = await node.submit("true", entrypoint_num_cpus=1)
    assert await is_pending(node, waiter)

    reply = await node.request("PUT", "/remora/v1/drain?stop=true")
    assert reply.json()["queued"] == 1
    await node.wait_until(holder, "STOPPED")

    assert (await node.cli("drain")).stdout == "drained: 0 running, 1 queued\n"
    await wait_for_message(node, waiter, "it is drained")
    await node.cli("drain", "--undo")
    await node.wait_until(waiter, "SUCCEEDED")


async def test_by_default_only_a_jobs_own_limit_ends_its_wait(start_node):
    node = await start_node("--max-running-jobs=2", config="[jobs]\ninfeasible_timeout = 0.1")
    holder = await running(node, entrypoint_num_cpus=4)
    patient = await node.submit("true", entrypoint_num_cpus=1)
    own_limit = {"metadata": {"remora/start-timeout-seconds": "1.2"}}
    hasty = await node.submit("true", entrypoint_num_cpus=1, **own_limit)
    job = await node.wait_until(hasty, "FAILED")
    assert (job["error_type"], "within 1.2 s" in job["message"]) == (TIMED_OUT, True)

    await running(node)
    job = await node.wait_until(await node.submit("true", **own_limit), "FAILED")
    assert "did not start within 1.2 s. Queued at position 2 of 2" in job["message"]
    await node.stop(holder)
    await node.wait_until(patient, "SUCCEEDED")


async def test_operators_limit_spares_a_job_that_lifts_it_or_waits_for_a_slot(start_node):
    node = await start_node("--max-running-jobs=2", config="[jobs]\nstart_timeout = 1")
    holders = [await running(node, entrypoint_num_cpus=4)]
    lifted = {"metadata": {"remora/start-timeout-seconds": "0"}}
    spared = [await node.submit("true", entrypoint_num_cpus=1, **lifted)]
    late = await node.submit("true", entrypoint_num_cpus=1, **priority(1))
    assert (await node.wait_until(late, "FAILED"))["error_type"] == TIMED_OUT

    holders.append(await running(node))
    spared.append(await node.submit("true", entrypoint_num_gpus=1))
    clock = await node.submit("true", metadata={"remora/start-timeout-seconds": "1.5"})
    await node.wait_until(clock, "FAILED")

    for id in holders:
        await node.stop(id)
    for id in spared:
        await node.wait_until(id, "SUCCEEDED")


async def test_operators_limit_counts_from_when_a_slot_is_free_for_the_job(start_node):
    node = await start_node("--max-running-jobs=2", config="[jobs]\nstart_timeout = 1")
    await running(node, entrypoint_num_cpus=4)
    ids = [await node.submit("true", entrypoint_num_cpus=1) for _ in range(2)]

    first, second = [await node.wait_until(id, "FAILED") for id in ids]

    assert second["end_time"] - first["end_time"] >= 1000


async def test_an_elements_limit_counts_from_when_it_is_made(start_node):
    node = await start_node()
    await running(node, entrypoint_num_cpus=4)
    keys = {"remora/array": "0-1%1", "remora/start-timeout-seconds": "1.5"}
    id = await node.submit("true", entrypoint_num_cpus=1, metadata=keys)

    first, second = [await node.wait_until(f"{id}_{index}", "FAILED") for index in (0, 1)]

    assert second["end_time"] - first["end_time"] >= 1500


async def test_bad_values_are_refused_and_anywhere_works_alone(start_node):
    node = await start_node()
    for key, text in {"placement": "anywhere", "start-timeout-seconds": "-1"}.items():
        body = {"entrypoint": "true", "metadata": {f"remora/{key}": text}}
        reply = await node.request("POST", "/api/jobs/", json=body)
        assert (reply.status, f"'remora/{key}' must be" in reply.text) == (400, True)

    await node.run("true", metadata={"remora/placement": " Any "})


SLOW_TO_MAKE = """
from pathlib import Path

@hookimpl
async def accept_job(job):
    while job.element and Path({brake!r}).exists():
        await asyncio.sleep(0.01)
"""


@pytest.fixture(params=[{}, {"entrypoint_num_gpus": 2}], ids=["slot", "GPUs"])
def wanted(request):
    return request.param


@pytest.fixture
def brake(tmp_path):
    """No element is made while this file exists."""
    return tmp_path / "brake"


@pytest.fixture
async def one_room(start_agent, tmp_path, wanted, brake):
    flags = () if wanted else ("--max-running-jobs=1",)
    slow = write_plugins(tmp_path, slow=SLOW_TO_MAKE.format(brake=str(brake)))
    plugins, env = patient_with_successors(tmp_path) | slow, {"CUDA_VISIBLE_DEVICES": None}
    return await start_agent(*flags, config=CAPACITY, env=env, plugins=plugins)


async def wait_until_held_back(node, id, wanted):
    await wait_for_message(node, id, "hold too much" if wanted else "runs at most 1")


async def test_later_job_does_not_slip_in_between_elements(one_room, tmp_path, wanted):
    assert await order_around_an_array(one_room, one_room, tmp_path, wanted) == IN_TURN


async def test_later_job_does_not_pass_a_new_array(one_room, tmp_path, wanted, brake):
    order = tmp_path / "order"
    brake.touch()
    await submit_array(one_room, "0-1", noting(order, "$REMORA_ARRAY_INDEX"), **wanted)
    later = await one_room.submit(noting(order, "later"), **wanted)

    await wait_until_held_back(one_room, later, wanted)
    brake.unlink()

    assert await start_order(one_room, order, ["a", later]) == ["0", "1", "later"]


@pytest.mark.parametrize("pause", ["crash", "drain"])
async def test_array_keeps_its_turn_over_a_pause(one_room, tmp_path, wanted, brake, pause):
    node, order, gate = one_room, tmp_path / "order", tmp_path / "gate"
    element = noting(order, "$REMORA_ARRAY_INDEX", until_exists(gate))
    await submit_array(node, "0-1%1", element, **wanted)
    await eventually(order.exists)
    later = await node.submit(noting(order, "later"), **wanted)
    brake.touch()
    if pause == "drain":
        await node.request("PUT", "/remora/v1/drain")
    gate.touch()
    await wait_for_counts(node, succeeded=1)

    if pause == "drain":
        await node.request("DELETE", "/remora/v1/drain")
    else:
        await node.restart(signal.SIGKILL)
    await wait_until_held_back(node, later, wanted)
    brake.unlink()

    assert await start_order(node, order, ["a", later]) == ["0", "1", "later"]
