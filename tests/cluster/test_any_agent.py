"""Any agent answers for any job, and its caller cannot tell."""

import asyncio
import signal

import aiohttp
import psutil
import pytest

from remora.testing import eventually
from support.fleet import listed, start_fleet, stored
from support.jobs import follow, frames_of, record, wait_for_output
from support.plugins import write_plugins
from support.processes import until_exists

RELAY = """
@table.post("/relay/{to}")
@table.get("/relay/{to}")
async def relay(agent, request):
    if request.match_info["to"] != agent.id:
        return await agent.require(Cluster).forward(request, request.match_info["to"])
    seen = [agent.node_name, from_browser(request), request.query_string, await request.text()]
    return web.json_response(seen, status=201, headers={"X-Own": "kept"})

@table.get("/bounce")
async def bounce(agent, request):
    [other] = [node for node in await agent.require(Cluster).nodes() if node.id != agent.id]
    return await agent.require(Cluster).forward(request, other.id)
"""


async def test_status_logs_stop_and_delete_reach_the_owner(pair):
    a, b = pair
    id = await a.submit("echo héllo; sleep 300", submission_id="odd name+ü&=")
    await b.wait_until(id, "RUNNING")
    await wait_for_output(b, id, "héllo")

    assert await b.job(id) == await a.job(id)
    assert (await record(b, id))["usage"]
    raw = await b.request("GET", f"/remora/v1/jobs/{id}/logs?offset=3")
    assert (raw.body, raw.headers["X-Remora-Log-Offset"]) == (b"llo\n", "3")
    refused = await b.request("DELETE", f"/api/jobs/{id}")
    assert (refused.status, refused.headers["X-Remora-Error"]) == (409, "conflict")

    waiting = asyncio.create_task(b.get(f"/remora/v1/jobs/{id}?wait=100"))
    assert await b.stop(id) is True
    assert (await waiting)["status"] == "STOPPED"
    assert (await b.request("DELETE", f"/api/jobs/{id}")).json() == {"deleted": True}
    assert [(await x.request("GET", f"/api/jobs/{id}")).status for x in pair] == [404, 404]


async def test_a_generated_id_is_known_everywhere_as_soon_as_it_is_given(pair, redis):
    a, b = pair
    for _ in range(10):
        id = await a.submit("true")
        assert (await b.job(id))["submission_id"] == id


async def test_lists_and_pages_hold_every_agents_jobs_once(pair):
    ids = [f"job-{number}" for number in range(9)]
    for number, id in enumerate(ids):
        await pair[number % 3 == 0].run("true", submission_id=id, metadata={"odd": str(number % 2)})

    for agent in pair:
        assert await listed(agent) == [(id, "SUCCEEDED") for id in ids]
        seen, cursor = [], ""
        while cursor is not None:
            page = await agent.get(f"/remora/v1/jobs?limit=2&cursor={cursor}")
            seen += [job["id"] for job in page["jobs"]]
            cursor = page["next_cursor"]
        assert seen == ids[::-1]
        page = await agent.get("/remora/v1/jobs?limit=1000&node=b&metadata=odd=0")
        assert [job["id"] for job in page["jobs"]] == ["job-6", "job-0"]


async def test_a_follower_gets_the_whole_log_and_a_clean_close(pair, tmp_path):
    a, b = pair
    id = await a.submit(f"echo first; {until_exists(tmp_path / 'go')}; seq 500000")
    async with follow(b, id) as socket:
        assert (await socket.receive()).data == "first\n"
        (tmp_path / "go").touch()
        while (message := await socket.receive()).type is aiohttp.WSMsgType.TEXT:
            assert len(message.data) <= 32768

    assert (message.type, message.data) == (aiohttp.WSMsgType.CLOSE, 1000)
    assert "".join(await frames_of(b, id)) == await b.logs(id) == await a.logs(id)
    assert (await b.plugin("logs"))["last_error"] is None


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
async def test_followers_are_cut_off_and_not_told_that_the_job_ended(redis, start_agent, fate):
    a, b = await start_fleet(redis, start_agent, "ab", config='[cluster]\npeer_timeout = "0.8s"')
    id = await a.submit("echo first; sleep 300")
    url = f"{b.url}/remora/v1/jobs/{id}/logs?follow=true"
    async with follow(b, id) as socket, b.session.get(url, headers=b.auth) as stream:
        assert (await socket.receive()).data == "first\n"
        assert await stream.content.readany() == b"first\n"

        a.process.send_signal(fate)

        assert (await socket.receive()).type in (aiohttp.WSMsgType.CLOSED, aiohttp.WSMsgType.ERROR)
        with pytest.raises(aiohttp.ClientPayloadError):
            await stream.read()


async def test_a_follower_that_hangs_up_frees_the_owner_too(pair):
    a, b = pair
    id = await a.submit("echo first; sleep 300")

    def open_logs():
        return [file for file in psutil.Process(a.pid).open_files() if "/logs/" in file.path]

    async with follow(b, id) as socket:
        await socket.receive()
        assert open_logs()
    await eventually(lambda: not open_logs())
    assert (await b.plugin("logs"))["last_error"] is None


async def test_a_browser_is_shown_no_more_through_a_peer(pair):
    a, b = pair
    id = await a.submit("sleep 300", runtime_env={"env_vars": {"KEY": "hidden-value"}})
    cookie = {"Cookie": f"ray-authentication-token={b.token}"}

    for path in (
        f"/remora/v1/jobs/{id}?reveal=true&wait=0.01",
        f"/api/jobs/{id}",
        "/api/jobs/",
        "/remora/v1/jobs?reveal=true",
    ):
        assert "hidden-value" in (await b.request("GET", path)).text
        shown = await b.request("GET", path, headers=cookie)
        assert id in shown.text
        assert "hidden-value" not in shown.text


async def test_any_request_can_be_forwarded_but_never_in_a_loop(redis, start_agent, tmp_path):
    a, b = await start_fleet(redis, start_agent, "ab", plugins=write_plugins(tmp_path, relay=RELAY))
    to_b = f"/relay/{(await b.get('/remora/v1/status'))['id']}"

    reply = await a.request("POST", f"{to_b}?x=1", data="body")
    assert (reply.status, reply.headers["X-Own"]) == (201, "kept")
    assert reply.text == '["b", false, "x=1", "body"]'
    reply = await a.request("GET", to_b, headers=a.auth | {"User-Agent": "Mozilla/5.0"})
    assert reply.text == '["b", true, "", ""]'

    reply = await a.request("GET", "/bounce")
    assert (reply.status, reply.headers["Retry-After"]) == (503, "2")
    assert "do not agree" in reply.text


async def test_deleted_jobs_leave_nothing_in_the_store(pair, redis):
    a, _ = pair
    ids = [await a.submit("true"), await a.submit("true", submission_id="chosen")]
    await eventually(lambda: len(stored(redis, "job/")) == len(stored(redis, "id/")) == 2)

    for id in ids:
        await a.wait_until(id, "SUCCEEDED")
        await a.request("DELETE", f"/api/jobs/{id}")

    await eventually(lambda: not stored(redis, "job/") and not stored(redis, "id/"))
