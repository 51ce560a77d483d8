"""Jobs that may run on any agent of a Redis fleet."""

import asyncio
from collections import Counter

import pytest

from remora.testing import eventually
from support.arrays import (
    IN_TURN,
    order_around_an_array,
    patient_with_successors,
    submit_array,
    wait_for_counts,
)
from support.fleet import start_fleet
from support.jobs import record, wait_for_message
from support.processes import until_exists
from support.reservations import noting, running, start_order

ANYWHERE = {"metadata": {"remora/placement": "any"}}


@pytest.fixture
def start_pair(redis, start_agent):
    def start(*flags, first="", second=""):
        nodes = {"first": first, "second": second}
        return asyncio.gather(
            *(redis.start_agent(start_agent, *flags, node=n, config=c) for n, c in nodes.items())
        )

    return start


async def nodes_of(agent, ids):
    return Counter([(await record(agent, id))["node"] for id in ids])


async def test_jobs_fill_the_free_slots_and_the_next_goes_where_one_is_freed(start_pair):
    first, _ = await start_pair("--max-running-jobs=2")
    ids = [await first.submit("sleep 600", **ANYWHERE) for _ in range(8)]
    for id in ids[:4]:
        await first.wait_until(id, "RUNNING")
    assert await nodes_of(first, ids[:4]) == {"first": 2, "second": 2}

    for ending, next_up in zip(ids[:4], ids[4:], strict=True):
        await wait_for_message(first, next_up, "no node that could run the job has a free slot")
        await first.stop(ending)
        await first.wait_until(next_up, "RUNNING")
        assert await nodes_of(first, [next_up]) == await nodes_of(first, [ending])


async def test_without_a_limit_jobs_are_shared_evenly(start_pair):
    first, _ = await start_pair()

    ids = [await running(first, **ANYWHERE) for _ in range(6)]

    assert await nodes_of(first, ids) == {"first": 3, "second": 3}


async def test_order_holds_across_agents(start_pair, tmp_path):
    licence = "[resources]\ncustom = { licence = 1 }"
    first, second = await start_pair(second=licence)
    order, wanted = tmp_path / "order", {"entrypoint_resources": {"licence": 1}}
    holder = await running(second, **wanted)
    urgent = {"metadata": {"remora/placement": "any", "remora/priority": "9"}}
    jobs = [(first, "a", ANYWHERE), (second, "b", {}), (first, "c", ANYWHERE)]
    jobs += [(second, "d", ANYWHERE), (first, "urgent", urgent)]
    ids = [await to.submit(noting(order, name), **wanted, **more) for to, name, more in jobs]
    await wait_for_message(first, ids[-1], "busy")

    await second.stop(holder)

    assert await start_order(first, order, ids) == ["urgent", "a", "b", "c", "d"]


async def test_job_goes_to_the_agent_with_the_capacity_or_is_refused(start_pair):
    first, second = await start_pair(second="[resources]\nnum_gpus = 2")
    id = await first.submit("echo $CUDA_VISIBLE_DEVICES", entrypoint_num_gpus=2, **ANYWHERE)
    await first.wait_until(id, "SUCCEEDED")
    assert await first.logs(id) == "0,1\n"

    for fields in ({"entrypoint_num_gpus": 3, **ANYWHERE}, {"entrypoint_num_gpus": 1}):
        reply = await first.request("POST", "/api/jobs/", json={"entrypoint": "true", **fields})
        assert (reply.status, "can never start" in reply.text) == (400, True)

    await second.request("PUT", "/remora/v1/drain")
    id = await first.submit("true", entrypoint_num_gpus=1, **ANYWHERE)
    await wait_for_message(first, id, "the node second offers that, but it is drained")
    await second.request("DELETE", "/remora/v1/drain")
    await first.wait_until(id, "SUCCEEDED")


async def test_drained_agent_passes_its_waiting_jobs_on(start_pair, tmp_path):
    first, second = await start_pair("--max-running-jobs=1")
    holders = [await running(first), await running(second)]
    id = await first.submit(until_exists(tmp_path), **ANYWHERE)

    await first.request("PUT", "/remora/v1/drain?stop=true")
    await first.wait_until(holders[0], "STOPPED")
    await second.stop(holders[1])

    await first.wait_until(id, "SUCCEEDED")
    assert await nodes_of(first, [id]) == {"second": 1}


async def test_silent_agents_job_does_not_hold_others_back_for_long(start_pair):
    first, second = await start_pair(second="[resources]\ncustom = { licence = 2 }")
    await running(second, entrypoint_resources={"licence": 1})
    large = await first.submit("true", entrypoint_resources={"licence": 2}, **ANYWHERE)
    await wait_for_message(first, large, "busy")
    small = await second.submit("true", entrypoint_resources={"licence": 1})
    await wait_for_message(second, small, "set aside")

    await first.kill()

    await second.wait_until(small, "SUCCEEDED")


async def test_waiting_jobs_outlast_a_peer_that_an_emptied_store_has_lost(redis, start_pair):
    first, second = await start_pair("--max-running-jobs=1")
    _, holder = await running(first), await running(second)
    ids = [await first.submit("true", **ANYWHERE) for _ in range(3)]
    await wait_for_message(first, ids[-1], "free slot")

    redis.call("FLUSHALL")
    await second.stop(holder)

    for id in ids:
        await first.wait_until(id, "SUCCEEDED")


async def test_job_runs_here_while_the_store_is_down_and_idle_agents_fall_silent(redis, start_pair):
    first, second = await start_pair()
    await first.run("true", **ANYWHERE)

    async def listings():
        return redis.call("INFO", "commandstats")["cmdstat_zrangebylex"]["calls"]

    async def nobody_looks_for_peers():
        before = await listings()
        await second.run("sleep 1.5")
        return await listings() == before

    await eventually(nobody_looks_for_peers)
    redis.kill()
    await first.run("true", **ANYWHERE)


async def test_later_job_does_not_slip_in_between_elements_from_another_node(
    redis, start_agent, tmp_path
):
    options = {"plugins": patient_with_successors(tmp_path, seconds=3)}
    first = await redis.start_agent(start_agent, node="first")
    options["config"] = "[resources]\ncustom = { licence = 1 }"
    second = await redis.start_agent(start_agent, node="second", **options)
    wanted = {"entrypoint_resources": {"licence": 1}}

    order = await order_around_an_array(first, second, tmp_path, wanted, {"placement": "any"})

    assert order == IN_TURN


async def test_job_does_not_move_for_a_slot_that_is_kept_for_an_element(
    redis, start_agent, tmp_path
):
    plugins = patient_with_successors(tmp_path)
    first, second = await start_fleet(
        redis, start_agent, ["first", "second"], "--max-running-jobs=1", plugins=plugins
    )
    holder, gate, order = await running(second), tmp_path / "gate", tmp_path / "order"
    last_stays = f"{until_exists(gate)}; [ $REMORA_ARRAY_INDEX != 29 ] || sleep 600"
    await submit_array(first, "0-29%1", noting(order, "$REMORA_ARRAY_INDEX", last_stays))
    await wait_for_counts(first, running=1)
    later = await second.submit("true", **ANYWHERE)
    await wait_for_message(second, later, "has a free slot")

    gate.touch()

    await eventually(lambda: order.exists() and "29" in order.read_text())
    await second.stop(holder)
    await second.wait_until(later, "SUCCEEDED")
    assert await nodes_of(second, [later]) == {"second": 1}


async def test_element_that_has_moved_stays_ahead_of_its_siblings(start_pair):
    first, second = await start_pair(second="[resources]\ncustom = { licence = 1 }")
    for _ in range(3):  # Each agent numbers its own arrivals.
        await second.run("true")
    wanted = {"entrypoint_resources": {"licence": 1}}
    await submit_array(first, "0-1", "sleep 600", keys={"placement": "any"}, **wanted)
    await wait_for_counts(first, running=1)
    await wait_for_message(first, "a_1", "busy")

    queue = await first.get("/remora/v1/queue")

    [moved], [sibling] = queue["running"], queue["waiting"]
    assert moved["arrival"] < sibling["arrival"]
