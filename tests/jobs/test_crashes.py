"""Jobs outlive the agent, and a lost shim or a reboot is told as it is."""

import asyncio
import contextlib
import json
import os
import signal
import sqlite3
import subprocess

import psutil
import pytest

from remora.testing import eventually
from support.jobs import record, survivors, wait_for_output
from support.processes import processes_with, shim_pid, until_exists


async def running(agent, entrypoint):
    id = await agent.submit(entrypoint)
    await wait_for_output(agent, id, "ready")
    await agent.wait_until(id, "RUNNING")
    return id, (await record(agent, id))["uid"]


def edit_start_record(agent, uid, **changes):
    path = agent.state_dir / "trees" / f"{uid}-1"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes) + "\n")


async def power_cut(agent, uid):
    await agent.kill()
    os.kill(shim_pid(agent, uid), signal.SIGKILL)
    for process in processes_with("REMORA_JOB_UID", uid):
        process.kill()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_jobs_carry_on_while_the_agent_is_away(agent, tmp_path, number):
    stays, _ = await running(agent, "echo ready; sleep 999")
    ends, uid = await running(
        agent, f"echo ready; {until_exists(tmp_path / 'go')}; seq 99999; exit 7"
    )

    assert await agent.kill(number) == (0 if number == signal.SIGTERM else -9)
    (tmp_path / "go").touch()
    await eventually(lambda: not psutil.pid_exists(shim_pid(agent, uid)))
    await agent.start()

    ended = await agent.job(ends)
    assert (ended["status"], ended["driver_exit_code"]) == ("FAILED", 7)
    assert (await agent.logs(ends)).split() == ["ready", *map(str, range(1, 100_000))]
    assert (await agent.job(stays))["status"] == "RUNNING"
    await agent.stop(stays)
    await agent.wait_until(stays, "STOPPED")
    assert await agent.logs(stays) == "ready\n"


async def test_every_acknowledged_job_runs_exactly_once_across_kills(agent, tmp_path):
    acknowledged = []
    for round in range(4):
        ids = [f"{round}-{number}" for number in range(10)]
        await asyncio.gather(
            *(agent.submit(f"echo {id} >> {tmp_path}/ran", submission_id=id) for id in ids)
        )
        acknowledged += ids
        await agent.kill()
        await agent.start()

    for id in acknowledged:
        await agent.wait_until(id, "SUCCEEDED")
    assert sorted((tmp_path / "ran").read_text().split()) == acknowledged


@pytest.mark.parametrize("agent_away", [False, True])
async def test_a_lost_shim_fails_the_job_and_its_processes_are_swept(agent, agent_away):
    id, uid = await running(
        agent, "(setsid sleep 999 &); (env -i sleep 998 &); echo ready; sleep 9d"
    )
    tree = psutil.Process(shim_pid(agent, uid)).children(recursive=True)
    if agent_away:
        await agent.kill()
    os.kill(shim_pid(agent, uid), signal.SIGKILL)
    if agent_away:
        await agent.start()

    job = await agent.wait_until(id, "FAILED")

    assert "shim was lost" in job["message"]
    assert await survivors(agent, id) == []
    await eventually(lambda: not any(process.is_running() for process in tree))


async def test_a_reboot_fails_the_job_and_does_not_run_it_again(agent):
    id, uid = await running(agent, "echo ready; sleep 999")
    await power_cut(agent, uid)
    edit_start_record(agent, uid, boot="an-earlier-boot")

    await agent.start()

    job = await agent.job(id)
    assert (job["status"], "rebooted" in job["message"]) == ("FAILED", True)
    assert await agent.logs(id) == "ready\n"


async def test_a_stranger_with_the_shims_process_id_is_left_alone(agent):
    id, uid = await running(agent, "echo ready; sleep 999")
    await power_cut(agent, uid)
    with subprocess.Popen(["sleep", "999"], start_new_session=True) as stranger:
        edit_start_record(agent, uid, pid=stranger.pid, start_ticks=1)
        await agent.start()
        await agent.wait_until(id, "FAILED")
        untouched = stranger.poll() is None
        stranger.kill()
    assert untouched


async def test_a_killed_spawner_costs_no_job(agent):
    id, _ = await running(agent, "echo ready; sleep 999")
    [spawner] = psutil.Process(agent.pid).children()

    spawner.kill()

    assert await agent.run("echo next") == "next\n"
    assert (await agent.job(id))["status"] == "RUNNING"


async def test_a_power_cut_that_takes_a_shims_record_does_not_run_its_job_again(start_agent):
    agent = await start_agent("--max-running-jobs", "1")
    id, uid = await running(agent, "echo ready; sleep 999")
    queued = await agent.submit("true")
    await power_cut(agent, uid)
    # As if the power had gone just after the launch, with nothing of it on the disk yet.
    (agent.state_dir / "trees" / f"{uid}-1").unlink()
    with (
        contextlib.closing(sqlite3.connect(agent.state_dir / "journal.sqlite")) as journal,
        journal,
    ):
        journal.execute("UPDATE holds SET key = 'an-earlier-boot' WHERE kind = 'attempt'")
        pending = "CAST(json_set(CAST(record AS TEXT), '$.status', 'PENDING') AS BLOB)"
        journal.execute(f"UPDATE jobs SET status = 'PENDING', record = {pending}")

    await agent.start()

    assert "rebooted" in (await agent.wait_until(id, "FAILED"))["message"]
    assert await agent.logs(id) == "ready\n"
    await agent.wait_until(queued, "SUCCEEDED")
