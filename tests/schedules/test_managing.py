"""`remora schedule`, and schedules through other agents."""

import asyncio
import json

from remora.testing import eventually
from support.commands import assert_refused, json_of
from support.fleet import start_fleet, stored
from support.jobs import in_journal
from support.plugins import assert_the_rest_serves, write_plugins
from support.schedules import ROOT, Clock, add, history


async def test_a_schedule_keeps_its_code_and_hides_its_secrets(start_agent, tmp_path):
    clock = Clock(tmp_path, "03-26T12:00")
    agent = await start_agent(plugins=clock.plugins, config="[runtime_env]\nreference_expiry = 0")
    (code := tmp_path / "code").mkdir()
    (code / "version").write_text("first")
    flags = ["--cron", "30 2 * * *", "--timezone", "Europe/Berlin", "--working-dir", str(code)]
    flags += ["--env", "KEY=hunter2", "--", "cat", "version"]

    added = await agent.cli("schedule", "add", "nightly", *flags)
    assert added.stdout.splitlines() == [
        "Sat 2027-03-27 02:30:00 +0100",
        "Sun 2027-03-28 03:00:00 +0200",
        "Mon 2027-03-29 02:30:00 +0200",
    ]
    assert_refused(await agent.cli("schedule", "add", "nightly", *flags), "There is a schedule")
    await agent.kill()
    in_journal(agent, "DELETE FROM embedded_blobs")  # The upload has expired meanwhile.
    await agent.start()
    await agent.request("POST", "/remora/v1/cache/prune")
    clock.set("03-27T01:30")
    [run] = await history(agent, "nightly", "SUCCEEDED")
    assert await agent.logs(run["id"]) == "first"

    (code / "version").write_text("second")
    await agent.cli("schedule", "pause", "nightly")
    await agent.cli("schedule", "add", "nightly", "--replace", *flags)
    id = (await agent.cli("schedule", "run", "nightly")).stdout.strip()
    await history(agent, "nightly", "SUCCEEDED", "SUCCEEDED")
    assert await agent.logs(id) == "second"

    listing, shown = [
        (await agent.cli("schedule", *c)).stdout for c in (["list"], ["show", "nightly"])
    ]
    assert listing.splitlines()[1].split()[6:10] == ["Europe/Berlin", "paused", "0", "SUCCEEDED"]
    assert all(text in shown for text in (id, run["id"], "cat version"))
    public = [await agent.get(f"{ROOT}/nightly"), await agent.section("schedules"), agent.output]
    assert "nightly" in json.dumps(public[1])
    assert "hunter2" not in json.dumps(public)
    assert "hunter2" in json.dumps(await json_of(agent, "schedule", "show", "nightly", "--reveal"))
    jobs = await json_of(agent, "job", "list", "--metadata", "remora_schedule=nightly")
    assert len(jobs["jobs"]) == 2

    await agent.cli("schedule", "delete", "nightly")
    assert_refused(await agent.cli("schedule", "resume", "nightly"), "There is no schedule")
    await eventually(lambda: not in_journal(agent, "SELECT * FROM holds"))


async def test_a_schedule_that_could_not_run_is_refused(agent):
    for fields, cause in (
        ({"name": "a/b"}, "cannot name a schedule"),
        ({"cron": "0 0 31 4 *"}, "day-of-month"),
        ({"cron": "0 0 */20 * 1L"}, "no day that will come"),
        ({"timezone": "Mars/Olympus"}, "is unknown"),
        ({"overlap": "queue"}, "'overlap'"),
        ({"job": {"submission_id": "x"}}, "gives its jobs their ids"),
        ({"job": {"metadata": {"remora/priority": "high"}}}, "remora/priority"),
        ({"job": {"runtime_env": {"working_dir": "gcs://gone.zip"}}}, "upload it again"),
    ):
        reply = await add(agent, **{"name": "a", "cron": "@daily"} | fields)
        assert (reply.status, cause in reply.text) == (400, True), reply.text
    assert await agent.section("schedules") == []


async def test_replacing_pauses_if_asked_and_undoes_no_pause_command(agent):
    async def paused_after_put(paused):
        body = {"name": "a", "cron": "@yearly", "paused": paused, "job": {"entrypoint": "true"}}
        return (await agent.request("PUT", f"{ROOT}/a", json=body)).json()["paused"]

    assert await paused_after_put(True)
    await agent.request("POST", f"{ROOT}/a/resume")
    assert await paused_after_put(True)
    assert not await paused_after_put(False)
    await agent.request("POST", f"{ROOT}/a/pause")
    assert await paused_after_put(False)
    assert await paused_after_put(True)
    assert await paused_after_put(False)
    await agent.request("POST", f"{ROOT}/a/resume")
    assert not await paused_after_put(False)
    late = ("--cron", "@daily", "--starting-deadline", "0", "true")
    assert_refused(await agent.cli("schedule", "add", "b", *late), "starting_deadline_seconds")


async def test_any_agent_answers_for_any_schedule(redis, start_agent, tmp_path):
    clock = Clock(tmp_path, "01-01T00:30")
    agents = await start_fleet(redis, start_agent, "ab", plugins=clock.plugins)
    secret = {"runtime_env": {"env_vars": {"KEY": "hunter2"}}}
    replies = await asyncio.gather(*(add(each, "s", "@hourly", job=secret) for each in agents))
    assert sorted(reply.status for reply in replies) == [200, 409]
    owner, other = agents if replies[0].status == 200 else agents[::-1]

    clock.set("01-01T01:00")
    await history(other, "s", "SUCCEEDED")
    assert (await other.request("POST", f"{ROOT}/s/pause")).json()["paused"]
    redis.call("FLUSHALL")
    await eventually(lambda: stored(redis, "schedule/").get("schedule/s", {}).get("paused"))
    assert "hunter2" not in json.dumps(stored(redis, "schedule/"))
    await eventually(lambda: len(stored(redis, "agent/")) == 2)

    await owner.kill()
    found = await other.get(f"{ROOT}/s")
    assert (found["cron"], "does not fire" in found["message"]) == ("@hourly", True)
    assert [each["message"] for each in await other.section("schedules")] == [found["message"]]
    assert (await other.request("DELETE", f"{ROOT}/s")).status == 503
    await owner.start()
    assert (await other.request("DELETE", f"{ROOT}/s")).status == 200
    assert (await add(other, "s", "@daily")).status == 200


async def test_an_older_plugin_keeps_the_route_and_the_section(start_agent, tmp_path):
    older = """
        @table.get("/remora/v1/schedules")
        async def theirs(agent, request=None):
            return "theirs"

        @hookimpl
        def snapshot_sections():
            return [Section("schedules", theirs)]
    """
    agent = await start_agent(plugins=write_plugins(tmp_path, older=older))

    assert (await agent.get(ROOT), await agent.section("schedules")) == ("theirs", "theirs")
    await assert_the_rest_serves(agent)
