"""Each time fires once or is recorded as skipped."""

import pytest

from remora.testing import eventually
from support.fleet import listed
from support.jobs import wait_until_gone
from support.processes import until_exists
from support.schedules import ROOT, Clock, add, at, history, wait_for_obstacle


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path, "01-01T00:30")


@pytest.fixture
def agent_options(clock):
    return {"plugins": clock.plugins}


async def test_no_time_fires_twice_across_crashes_and_a_clock_that_is_set_back(
    agent, clock, tmp_path
):
    # With its jobs deleted at once, only the schedule's own record can prevent a repeat.
    brief = {"metadata": {"remora/delete-after-seconds": "0"}}
    await add(agent, "a", "@hourly", f"echo $REMORA_JOB_ID >> {tmp_path}/ran", brief)
    clock.set("01-01T01:00")
    await history(agent, "a", "SUCCEEDED")
    await wait_until_gone(agent, "a-20270101-010000")
    await agent.kill()
    clock.set("01-01T00:10")
    await agent.start()
    clock.set("01-01T01:00")
    assert (await agent.get(f"{ROOT}/a"))["next_time"] == at("01-01T02:00")
    await agent.kill()
    clock.set("01-01T05:59")
    await agent.start()

    _, missed, _ = await history(agent, "a", "SUCCEEDED", 3, "SUCCEEDED")

    assert (tmp_path / "ran").read_text().split() == ["a-20270101-010000", "a-20270101-050000"]
    assert (missed["time"], missed["last_skipped"]) == (at("01-01T02:00"), at("01-01T04:00"))
    assert "was not running" in missed["message"]


async def test_by_the_real_clock_every_second_is_accounted_for_through_kills(start_agent, tmp_path):
    agent = await start_agent()
    await add(agent, "a", "* * * * * *", f"echo $REMORA_JOB_ID >> {tmp_path}/ran")
    for count in (1, 2, 3):
        await eventually(lambda n=count: len(ran(tmp_path)) >= n)
        await agent.kill()
        await agent.start()
    await agent.request("POST", f"{ROOT}/a/pause")

    async def settled():
        found = await agent.get(f"{ROOT}/a")
        return not found["active"] and found["runs"][::-1]

    runs = await eventually(settled)
    seconds = [run["time"] + 1000 * n for run in runs for n in range(run["skipped"] or 1)]
    assert seconds == list(range(seconds[0], seconds[-1] + 1, 1000))
    assert sorted(ran(tmp_path)) == [run["id"] for run in runs if run["id"]]


def ran(directory):
    return (directory / "ran").read_text().split() if (directory / "ran").exists() else []


async def test_overlap_is_allowed_forbidden_or_replaces(agent, clock, tmp_path):
    for overlap in ("allow", "forbid", "replace"):
        await add(agent, overlap, "@hourly", until_exists(tmp_path / "gate"), overlap=overlap)
    for hour in (1, 2, 3):
        clock.set(f"01-01T0{hour}:00")
        await history(agent, "allow", *["STARTED"] * hour)
        await history(agent, "replace", *["STOPPED"] * (hour - 1), "STARTED")
        await history(agent, "forbid", "STARTED", *[1] * (hour == 3))
        if hour == 2:
            await wait_for_obstacle(agent, "forbid", "was still active")
    await agent.restart()
    assert (await agent.request("POST", f"{ROOT}/forbid/run")).status == 409
    (tmp_path / "gate").touch()

    _, skipped, late = await history(agent, "forbid", "SUCCEEDED", 1, "SUCCEEDED")

    assert skipped["message"] == "The earlier run 'forbid-20270101-010000' was still active."
    assert late["id"] == "forbid-20270101-030000"


async def test_a_pause_or_a_drain_delays_a_run_until_its_deadline(agent, clock):
    await add(agent, "patient", "@hourly", "exit 3", paused=True)
    await add(agent, "strict", "@hourly", starting_deadline_seconds=60)
    await agent.request("PUT", "/remora/v1/drain")
    clock.set("01-01T01:00")
    await wait_for_obstacle(agent, "strict", "drained")
    clock.set("01-01T02:02")
    [skipped] = await history(agent, "strict", 2)
    await agent.request("DELETE", "/remora/v1/drain")
    assert await listed(agent) == []

    await agent.request("POST", f"{ROOT}/patient/resume")

    paused, failed = await history(agent, "patient", 1, "FAILED")
    assert ("drained" in skipped["message"], paused["message"]) == (
        True,
        "The schedule was paused.",
    )
    assert failed["message"] == "The entrypoint failed with exit code 3."


async def test_a_refused_run_is_recorded_and_the_next_one_fires(agent, clock):
    await agent.run("true", submission_id="a-20270101-010000")
    await add(agent, "a", "@hourly")
    clock.set("01-01T01:00")
    [refused] = await history(agent, "a", 1)
    clock.set("01-01T02:00")

    await history(agent, "a", 1, "SUCCEEDED")
    assert "already exists" in refused["message"]
