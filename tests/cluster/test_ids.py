"""A submission id belongs to one job in the whole cluster, and is free again when that goes."""

import asyncio
import json
import resource

import psutil

from support.fleet import listed, published, try_submit
from support.jobs import record


async def leave_claim(redis, agent, id):
    """Make what an agent leaves if it crashes between its claim and its journal write."""
    owner = (await agent.get("/remora/v1/status"))["id"]
    claim = {"format": 1, "uid": "0" * 32, "owner": owner, "start_time": 1}
    redis.call("HSET", "remora:1:values", f"id/{id}", json.dumps(claim))


async def test_an_id_submitted_to_two_agents_at_once_runs_once(pair, tmp_path):
    ids = [f"job-{number:02}" for number in range(20)]
    for id in ids:
        entrypoint = f"echo {id} >> {tmp_path}/ran"
        replies = await asyncio.gather(*(try_submit(x, id, entrypoint) for x in [*pair, *pair]))

        assert sorted(reply.status for reply in replies) == [200, 500, 500, 500]
        assert sum("Please use a different submission_id" in r.text for r in replies) == 3

    for id in ids:
        await pair[0].wait_until(id, "SUCCEEDED")
    assert sorted((tmp_path / "ran").read_text().split()) == ids


async def test_a_deleted_id_can_be_used_again_at_once_anywhere(pair):
    a, b = pair
    for number, agent in enumerate([a, b, b, a, a, b]):
        assert await agent.run(f"echo {number}", submission_id="reused") == f"{number}\n"
        assert await a.logs("reused") == await b.logs("reused") == f"{number}\n"
        assert (await a.request("DELETE", "/api/jobs/reused")).status == 200


async def test_a_claim_with_no_job_behind_it_blocks_nobody(pair, redis):
    a, b = pair
    for id in ("looked-up", "own", "other"):
        await leave_claim(redis, a, id)

    assert (await b.request("GET", "/api/jobs/looked-up")).status == 404
    assert (await try_submit(a, "own")).status == 200
    assert (await try_submit(b, "other")).status == 200
    assert (await record(a, "other"))["node"] == "b"


async def test_a_silent_agents_claim_holds_until_it_is_forgotten(pair, redis):
    a, b = pair
    await leave_claim(redis, a, "unsure")
    await a.run("true", submission_id="sure")
    await published(redis, "sure", "SUCCEEDED")
    await a.kill()

    assert (await try_submit(b, "sure")).status == 500
    assert (await try_submit(b, "unsure")).status == 503
    assert (await b.request("GET", "/api/jobs/unsure")).status == 503

    await b.request("DELETE", "/remora/v1/nodes/a")
    assert (await try_submit(b, "sure")).status == 500
    assert (await try_submit(b, "unsure")).status == 200


async def test_an_id_whose_job_never_reached_the_disk_is_free(pair):
    a, b = pair
    process = psutil.Process(a.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    assert (await try_submit(a, "unwritten")).status in (503, 507)
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))

    await b.run("true", submission_id="unwritten")
    assert await listed(a) == [("unwritten", "SUCCEEDED")]


async def test_a_damaged_record_is_not_taken_for_a_missing_job(pair, redis):
    redis.call("HSET", "remora:1:values", "id/damaged", b"\xff", "agent/odd", b"{")
    redis.call("ZADD", "remora:1:keys", 0, "agent/odd")

    reply = await pair[0].request("GET", "/api/jobs/damaged")
    assert (reply.status, "damaged" in reply.text) == (503, True)
    assert len(await pair[0].get("/remora/v1/nodes")) == 2
