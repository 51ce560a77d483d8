"""`stop`, `delete` and `wait` for many jobs."""

import json
import subprocess

import pytest

from support.arrays import submit_array
from support.commands import REMORA, assert_refused, json_of, variables
from support.dependencies import submit_after
from support.fleet import listed


@pytest.fixture
def agent_options():
    return {"config": "[jobs]\nmax_running = 1"}


def answering(agent, answer, *arguments):
    command, env = [*REMORA, "job", *arguments], variables(agent)
    return subprocess.run(command, env=env, input=answer, capture_output=True, text=True)


async def test_several_ids_go_on_past_one_that_is_wrong(agent):
    for id, entrypoint in {"good": "true", "bad": "exit 3", "slow": "sleep 600"}.items():
        await agent.submit(entrypoint, submission_id=id)

    assert (await agent.cli("job", "wait", "good", "bad")).returncode == 3
    late = await agent.cli("job", "wait", "bad", "slow", "--timeout", "0", "--json")
    assert (late.returncode, [job["id"] for job in json.loads(late.stdout)]) == (
        124,
        ["bad", "slow"],
    )
    assert_refused(await agent.cli("job", "delete", "slow", "good"), "stop it first")
    assert_refused(await agent.cli("job", "stop", "nobody", "slow"), "nobody does not exist")
    assert await listed(agent) == [("bad", "FAILED"), ("slow", "STOPPED")]


async def test_a_filter_shows_what_matches_and_asks(agent, tmp_path):
    ours = {"team": "ml"}
    await agent.run("true", submission_id="old", metadata=ours)
    await agent.submit("sleep 600", submission_id="running", metadata=ours)
    await agent.wait_until("running", "RUNNING")
    await agent.submit(f"touch {tmp_path}/ran", submission_id="queued", metadata=ours)
    await agent.submit("true", submission_id="theirs")
    before, chosen = await listed(agent), ("--metadata", "team=ml")

    for answer in ("n\n", ""):
        refused = answering(agent, answer, "stop", *chosen)
        assert_refused(refused, "queued ", "running ", "Stop 2 jobs?", "--yes")
    assert await listed(agent) == before
    assert answering(agent, "y\n", "stop", *chosen).returncode == 0

    assert not (tmp_path / "ran").exists()
    assert (await agent.cli("job", "wait", *chosen)).returncode == 143
    assert await json_of(agent, "job", "stop", *chosen) == []
    assert (await agent.cli("job", "delete", *chosen, "--status", "stopped", "-y")).returncode == 0
    await agent.wait_until("theirs", "SUCCEEDED")
    assert await listed(agent) == [("old", "SUCCEEDED"), ("theirs", "SUCCEEDED")]


async def test_all_must_be_asked_for_and_an_array_counts_once(agent):
    await agent.wait_until(await submit_array(agent, "0-2"), "SUCCEEDED")

    for flags in ((), ("--yes",), ("a", "--status", "failed"), ("--node", "", "--yes")):
        assert answering(agent, "y\n", "delete", *flags).returncode == 2
    done = answering(agent, "y\n", "delete", "--all")

    assert (done.returncode, "Delete 1 job?" in done.stderr) == (0, True), done.stderr
    assert await listed(agent) == []


async def test_the_array_filter_alone_covers_elements_that_are_not_made_yet(agent):
    await submit_array(agent, "0-99%2", "sleep 600")

    assert_refused(await agent.cli("job", "wait", "--array", "typo"), "typo does not exist")
    [array] = await json_of(agent, "job", "stop", "--array", "a", "--yes")

    assert array["array"]["stopped"] == 100
    assert (await agent.cli("job", "wait", "--array", "a")).returncode == 143


async def test_a_job_is_stopped_before_those_that_it_waits_for(agent):
    await agent.submit("sleep 600", submission_id="a")
    await submit_after(agent, "b", "a")
    await submit_after(agent, "c", "b", key="after-any")

    jobs = await json_of(agent, "job", "stop", "a", "b", "c")

    assert [(job["id"], job["status"]) for job in jobs] == [(id, "STOPPED") for id in "cba"]
