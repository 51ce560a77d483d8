"""Paging through finished jobs, and letting old ones go."""

import asyncio

import pytest

from support.jobs import wait_until_gone


async def ids(agent, query=""):
    found, cursor = [], ""
    while cursor is not None:
        page = await agent.get(f"/remora/v1/jobs?limit=2&cursor={cursor}&{query}")
        found += [job["id"] for job in page["jobs"]]
        cursor = page["next_cursor"]
    return "".join(found)


async def test_pages_filter_by_status_node_metadata_and_time(start_agent):
    agent = await start_agent("--node-name", "here")
    times = []
    for number in range(7):
        metadata = {"third": str(number % 3), "query": "a=b' OR 1"}
        id = await agent.submit(f"exit {number % 2}", submission_id=str(number), metadata=metadata)
        times.append((await agent.get(f"/remora/v1/jobs/{id}?wait=60"))["start_time"])

    assert await ids(agent) == await ids(agent, "node=here") == "6543210"
    assert await ids(agent, "node=there") == await ids(agent, "status=RUNNING") == ""
    assert await ids(agent, "status=FAILED") == "531"
    assert await ids(agent, "status=FAILED&status=SUCCEEDED") == "6543210"
    assert await ids(agent, "metadata=query=a=b' OR 1&metadata=third=0") == "630"
    assert await ids(agent, "metadata=third=0&status=SUCCEEDED") == "60"
    assert await ids(agent, f"since={times[2]}&until={times[5]}") == "432"


async def test_variables_are_hidden_unless_a_client_asks(agent):
    id = await agent.submit("true", runtime_env={"env_vars": {"KEY": "hunter2"}})
    browser = agent.auth | {"User-Agent": "Mozilla/5.0"}

    for path in ("/remora/v1/jobs", f"/remora/v1/jobs/{id}"):
        assert "hunter2" not in (await agent.request("GET", path)).text
        assert "hunter2" in (await agent.request("GET", f"{path}?reveal=true")).text
        assert (
            "hunter2" not in (await agent.request("GET", f"{path}?reveal=1", headers=browser)).text
        )
    for path in ("/api/jobs/", f"/api/jobs/{id}"):
        assert "hunter2" in (await agent.request("GET", path)).text
        assert "<redacted>" in (await agent.request("GET", path, headers=browser)).text


async def test_delete_after_removes_the_record_and_the_log_across_a_kill(agent):
    await agent.run("echo stays", submission_id="k")
    await agent.run("echo goes", submission_id="d", metadata={"remora/delete-after-seconds": "3"})

    await agent.kill()
    await agent.start()

    await wait_until_gone(agent, "d")
    assert [log.read_text() for log in (agent.state_dir / "logs").iterdir()] == ["stays\n"]


@pytest.mark.parametrize(
    ("limit", "kept"),
    [("keep_count = 2", "43r"), ("keep_log_size = '35kB'", "432r"), ("keep_for = '1s'", "r")],
)
async def test_retention_takes_the_oldest_and_never_an_unfinished_job(start_agent, limit, kept):
    agent = await start_agent(config=f"[jobs]\n{limit}")
    await agent.submit("yes | head -c 100000; sleep 999", submission_id="r")
    for id in "01234":
        await agent.submit("yes | head -c 10000", submission_id=id)
        await agent.request("GET", f"/remora/v1/jobs/{id}?wait=60")

    await wait_until_gone(agent, max(set("01234") - set(kept)))

    assert await ids(agent) == kept


async def test_a_job_that_moves_between_two_statuses_of_a_filter_is_listed_once(agent):
    async def watch_it_start(id):
        query, statuses = f"status=RUNNING&status=PENDING&metadata=id={id}", []
        while statuses != ["RUNNING"]:
            page = await agent.get(f"/remora/v1/jobs?{query}")
            statuses = [job["status"] for job in page["jobs"]]
            assert statuses in (["PENDING"], ["RUNNING"])

    async def submit_and_watch(id):
        await agent.submit("sleep 999", metadata={"id": id})
        await asyncio.gather(*(watch_it_start(id) for _ in range(4)))

    await asyncio.gather(*map(submit_and_watch, "abcdefgh"))
