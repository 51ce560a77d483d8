"""The store freezes, dies, or comes back empty, while jobs run."""

import asyncio
import time

import pytest

from remora.testing import eventually
from support.fleet import answers, listed, published, start_fleet, states, stored, try_submit
from support.jobs import frames_of
from support.processes import until_exists
from support.ray import Ray
from support.redis import Redis

KUBERAY_PATIENCE = 2


@pytest.fixture
def store(request):
    if request.param == "redis":
        with Redis() as redis:
            yield redis
    else:
        with Ray(request.param) as ray:
            ray.start_head("--num-cpus=0")
            yield ray


async def start_empty(store):
    await asyncio.to_thread(store.start if isinstance(store, Redis) else store.start_head)


async def start_jobs(agent, gate):
    await agent.run("echo before", submission_id="finished")
    await agent.submit(f"{until_exists(gate)}; echo during; exit 7", submission_id="ending")
    await agent.submit("sleep 300", submission_id="stopped")
    await agent.submit("sleep 300", submission_id="running")
    for id in ("ending", "stopped", "running"):
        await agent.wait_until(id, "RUNNING")


async def assert_local_work_goes_on(owner, peer, gate):
    """Return the id of a job that was submitted meanwhile."""
    gate.touch()
    assert (await owner.wait_until("ending", "FAILED"))["driver_exit_code"] == 7
    assert await frames_of(owner, "ending") == ["during\n"]
    assert await owner.stop("stopped") is True
    await owner.wait_until("stopped", "STOPPED")
    new = await owner.submit("true")
    await owner.wait_until(new, "SUCCEEDED")

    for reply in (
        await try_submit(owner, "chosen"),
        await peer.request("GET", "/api/jobs/never-seen"),
        await peer.request("GET", "/remora/v1/nodes"),
        await owner.request("GET", "/api/gcs_healthz"),
    ):
        assert (reply.status, reply.headers["Retry-After"]) == (503, "2")
        assert " at " in reply.text
    assert "lacks other agents' jobs" in (await peer.get("/remora/v1/jobs"))["warning"]
    return new


async def assert_all_is_published_again(owner, peer, new):
    await answers(peer, f"/api/jobs/{new}", 200, meanwhile=[404, 503])
    await answers(owner, "/api/jobs/never-seen", 404)
    assert await states(peer) == {"a": "alive", "b": "alive"}
    assert (await try_submit(peer, "finished")).status == 500
    assert (await owner.plugin("cluster"))["last_error"] is None
    await owner.kill()

    expected = {"finished": "SUCCEEDED", "ending": "FAILED", "stopped": "STOPPED"}
    assert dict(await listed(peer)) == {**expected, "running": "RUNNING", new: "SUCCEEDED"}


@pytest.mark.parametrize(("store", "seconds"), [("redis", 0), ("minimal", 20)], indirect=["store"])
async def test_a_frozen_store_holds_up_no_local_answer(store, seconds, start_agent, tmp_path):
    a, b = await start_fleet(store, start_agent, "ab")
    await start_jobs(a, tmp_path / "gate")

    store.freeze()
    thaw_at = time.monotonic() + seconds
    async with asyncio.timeout(KUBERAY_PATIENCE):
        assert (await a.job("running"))["status"] == "RUNNING"
    new = await assert_local_work_goes_on(a, b, tmp_path / "gate")
    while time.monotonic() < thaw_at:
        for path in ("/api/version", "/api/jobs/running", "/api/jobs/", "/api/jobs/ending/logs"):
            async with asyncio.timeout(KUBERAY_PATIENCE):
                await a.get(path)
        await asyncio.sleep(0.5)
    store.thaw()

    await assert_all_is_published_again(a, b, new)


@pytest.mark.parametrize("store", ["redis", "minimal", "old-minimal"], indirect=True)
async def test_agents_fill_a_store_that_died_and_came_back_empty(store, start_agent, tmp_path):
    a, b = await start_fleet(store, start_agent, "ab", env={"REMORA_CLUSTER_HEARTBEAT": "2s"})
    await start_jobs(a, tmp_path / "gate")

    store.kill()
    new = await assert_local_work_goes_on(a, b, tmp_path / "gate")
    await start_empty(store)

    await answers(b, "/api/jobs/running", 200)
    await assert_all_is_published_again(a, b, new)


async def test_an_unknown_id_is_not_denied_while_a_new_store_fills(redis, start_agent):
    a, b = await start_fleet(redis, start_agent, "ab", env={"REMORA_CLUSTER_HEARTBEAT": "60s"})
    await a.run("true", submission_id="elsewhere")
    await published(redis, "elsewhere", "SUCCEEDED")
    await a.kill()

    redis.replace()  # Between two beats, so no call has failed.
    refused = await answers(b, "/api/jobs/elsewhere", 503)
    [newcomer] = await start_fleet(redis, start_agent, "c", env=b.env)

    assert "just been replaced" in refused.text
    for agent in (b, newcomer):
        assert (await agent.request("GET", "/api/jobs/elsewhere")).status == 503
        assert (await try_submit(agent, "elsewhere")).status == 503
    assert await b.run("echo generated ids work") == "generated ids work\n"
    await a.start()
    await answers(newcomer, "/api/jobs/elsewhere", 200)


async def test_a_store_that_is_restored_from_an_old_save_catches_up(redis, start_agent):
    [a] = await start_fleet(redis, start_agent, "a", env={"REMORA_CLUSTER_HEARTBEAT": "200ms"})
    await a.run("true", submission_id="deleted")
    await published(redis, "deleted", "SUCCEEDED")
    redis.call("SAVE")
    await a.request("DELETE", "/api/jobs/deleted")
    await a.run("true", submission_id="newer")
    await published(redis, "newer", "SUCCEEDED")

    redis.replace()

    await eventually(lambda: [job["id"] for job in stored(redis, "job/").values()] == ["newer"])
    await eventually(lambda: stored(redis, "id/").keys() == {"id/newer"})


async def test_a_long_history_is_published_in_full(redis, start_agent):
    a, b = await start_fleet(redis, start_agent, "ab", "--max-running-jobs", "1")
    ids = sorted([await a.submit("sleep 300") for _ in range(250)])
    assert [id for id, _ in await listed(b)] == ids

    await a.kill()
    redis.replace()
    await a.start()
    await eventually(lambda: len(stored(redis, "job/")) == len(stored(redis, "id/")) == len(ids))
    await a.kill()

    await answers(b, "/remora/v1/nodes", 200)
    assert [id for id, _ in await listed(b)] == ids
    first = await b.get("/remora/v1/jobs?limit=210")
    second = await b.get(f"/remora/v1/jobs?cursor={first['next_cursor']}")
    assert sorted(job["id"] for job in first["jobs"] + second["jobs"]) == ids
