"""Arrays through another agent, and elements that are handed over to one."""

import json

import pytest

from remora.testing import eventually
from support.arrays import counts, elements, numbers_in, submit_array, wait_for_counts
from support.fleet import PLACER, listed, published, start_fleet, states, stored, try_submit
from support.jobs import in_journal, wait_until_gone
from support.packages import upload
from support.plugins import write_plugins
from support.processes import until_exists


@pytest.fixture
async def pair(redis, start_agent, tmp_path):
    plugins, config = write_plugins(tmp_path, placer=PLACER), "[resources]\nenabled = false"
    return await start_fleet(redis, start_agent, "ab", plugins=plugins, config=config)


async def test_another_agent_answers_for_an_array_and_its_unmade_elements(pair, tmp_path):
    a, b = pair
    await b.submit("true", submission_id="a_2")
    await submit_array(a, "0-4%1", until_exists(tmp_path / "gate"))
    await wait_for_counts(b, running=1)

    assert (await b.job("a_3"))["status"] == "PENDING"
    assert (await b.request("GET", "/api/jobs/a_5")).status == 404
    assert (await try_submit(b, "a_4")).headers["X-Remora-Error"] == "duplicate_id"
    assert await b.stop("a_3")
    (tmp_path / "gate").touch()

    array = await b.wait_until("a", "FAILED")
    assert await counts(b) == {"succeeded": 3, "failed": 1, "stopped": 1}
    assert "a_2 already exists" in array["message"]
    assert (await a.job("a_2"))["status"] == "SUCCEEDED"
    await b.request("DELETE", "/api/jobs/a")
    assert await listed(a) == [("a_2", "SUCCEEDED")]


async def test_an_element_takes_up_the_claim_that_a_crash_left_of_it(redis, start_agent, tmp_path):
    agent = await redis.start_agent(start_agent)
    await submit_array(agent, "0-1%1", until_exists(tmp_path / "gate"))
    await wait_for_counts(agent, running=1)
    claim = stored(redis, "id/")["id/a_0"]
    claim["uid"] = f"{claim['uid'][:-1]}1"
    redis.call("HSET", "remora:1:values", "id/a_1", json.dumps(claim))

    (tmp_path / "gate").touch()

    assert "2 succeeded" in (await agent.wait_until("a", "SUCCEEDED"))["message"]


async def test_moved_elements_are_followed_through_outages_stopped_and_deleted(pair, tmp_path):
    (a, b), ran = pair, tmp_path / "ran"
    gate = until_exists(tmp_path / "gate$REMORA_ARRAY_INDEX")
    await submit_array(
        a, "0-9%2", f"echo $REMORA_ARRAY_INDEX >> {ran}; {gate}", entrypoint_num_cpus=1
    )
    await wait_for_counts(a, running=2)
    assert {job["node"] for job in (await elements(a)).values()} == {"b"}

    await b.kill()
    (tmp_path / "gate0").touch()
    assert (await states(a))["b"] == "unreachable"
    await b.start()
    await wait_for_counts(a, running=2, succeeded=1)

    await a.kill()
    (tmp_path / "gate1").touch()
    await b.wait_until("a_1", "SUCCEEDED")
    await b.request("DELETE", "/api/jobs/a_1")
    await a.start()
    await wait_for_counts(a, running=2, succeeded=2)
    await eventually(lambda: numbers_in(ran) == [0, 1, 2, 3])

    await b.stop("a")
    await a.wait_until("a", "STOPPED")
    assert [status for _, status in await listed(b)] == ["STOPPED", "SUCCEEDED", *["STOPPED"] * 2]
    assert numbers_in(ran) == [0, 1, 2, 3]

    await b.kill()
    await a.request("DELETE", "/api/jobs/a")
    await b.start()
    await wait_until_gone(b, "a_3")
    await eventually(lambda: not in_journal(a, "SELECT * FROM array_elements"))
    assert await listed(a) == []


async def test_elements_on_an_agent_that_is_given_up_fail(pair, redis):
    a, b = pair
    await submit_array(a, "0-1", "sleep 600", entrypoint_num_cpus=1)
    await wait_for_counts(a, running=2)
    await published(redis, "a_0", "RUNNING")
    await b.kill()

    await a.request("DELETE", "/remora/v1/nodes/b")

    assert "2 failed" in (await a.wait_until("a", "FAILED"))["message"]


async def test_an_element_that_is_stopped_unmade_leaves_no_claim(redis, start_agent, tmp_path):
    agent = await redis.start_agent(start_agent)
    await submit_array(agent, "0-2%1", until_exists(tmp_path / "go"))
    await wait_for_counts(agent, running=1)
    assert await agent.stop("a_1")

    (tmp_path / "go").touch()

    await agent.wait_until("a", "FAILED")
    assert sorted(stored(redis, "id/")) == ["id/a", "id/a_0", "id/a_2"]


async def test_every_element_gets_the_upload_as_it_was_at_submission(pair, tmp_path):
    a, b = pair
    runtime_env = {"working_dir": await upload(a, {"data": "first\n"}, "code.zip")}
    entrypoint = f"cat data; {until_exists(tmp_path / 'gate')}"
    await submit_array(a, "0-1%1", entrypoint, runtime_env=runtime_env)

    await upload(b, {"data": "second\n"}, "code.zip")
    (tmp_path / "gate").touch()

    await a.wait_until("a", "SUCCEEDED")
    assert await a.logs("a_1") == "first\n"
