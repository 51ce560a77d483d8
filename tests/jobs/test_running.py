"""A job's ordinary life."""

import asyncio
import json
import re
import sys

import psutil

from remora.testing import eventually
from support.jobs import record, survivors, wait_for_output
from support.processes import until_exists

RAYS_KEYS = {
    *("type", "job_id", "submission_id", "driver_info", "status", "entrypoint", "message"),
    *("error_type", "start_time", "end_time", "metadata", "runtime_env", "driver_exit_code"),
    *("driver_agent_http_address", "driver_node_id"),
}


async def test_a_finished_job_has_rays_shape(agent):
    id = await agent.submit("true", metadata={"team": "ml"})

    job = await agent.wait_until(id, "SUCCEEDED")

    assert re.fullmatch(r"raysubmit_[A-Za-z0-9]{16}", id)
    assert set(job) == RAYS_KEYS
    assert (job["type"], job["driver_exit_code"], job["job_id"]) == ("SUBMISSION", 0, None)
    assert (job["metadata"], job["runtime_env"]) == ({"team": "ml"}, None)
    assert job["start_time"] <= job["end_time"]
    assert await agent.get("/api/jobs/") == [job]


async def test_a_failure_gives_the_code_and_the_last_ten_lines(agent):
    job = await agent.wait_until(await agent.submit("seq 100 115; exit 3"), "FAILED")

    assert (job["driver_exit_code"], job["error_type"]) == (3, "JOB_ENTRYPOINT_COMMAND_ERROR")
    assert job["message"].splitlines()[1:] == [str(number) for number in range(106, 116)]


async def test_a_signal_gives_a_negative_code(agent):
    job = await agent.wait_until(await agent.submit("kill -9 0"), "FAILED")
    assert job["driver_exit_code"] == -9


async def test_the_deprecated_job_id_field_names_the_job(agent):
    assert await agent.submit("true", job_id="old-style", submission_id=None) == "old-style"


async def test_a_job_starts_with_a_clean_process(agent):
    assert await agent.run("yes | head -1; cat; ls /proc/$$/fd") == "y\n0\n1\n2\n"
    masks = await agent.run("exec grep -E 'Sig(Blk|Ign)' /proc/self/status")
    ordinary_signals = 2**31 - 1
    assert [int(line.split()[1], 16) & ordinary_signals for line in masks.splitlines()] == [0, 0]


async def test_python_is_the_ray_python_and_our_settings_stay_ours(start_agent):
    env = {"REMORA_LOG_LEVEL": "info", "RAY_ADDRESS": "http://elsewhere", "KEPT": "yes"}
    agent = await start_agent("--ray-python", sys.executable, env=env)
    show = "import json, os, sys; print(json.dumps([sys.prefix, dict(os.environ)]))"

    prefix, seen = json.loads(await agent.run(f"python -c '{show}'", submission_id="é 1"))

    assert prefix == sys.prefix
    assert (seen["KEPT"], seen["PYTHONUNBUFFERED"], seen["REMORA_JOB_ID"]) == ("yes", "1", "é 1")
    assert not {"REMORA_LOG_LEVEL", "RAY_ADDRESS"} & set(seen)
    assert json.loads(seen["RAY_JOB_CONFIG_JSON_ENV_VAR"])["metadata"]["job_submission_id"] == "é 1"


async def test_stop_ends_double_forked_children_and_leaves_no_zombie(agent):
    id = await agent.submit("(setsid sleep 999 &); echo ready; sleep 999")
    await wait_for_output(agent, id, "ready")
    assert len(await survivors(agent, id)) >= 2

    assert await agent.stop(id) is True

    assert (await agent.wait_until(id, "STOPPED"))["driver_exit_code"] is None
    assert await survivors(agent, id) == []
    assert await agent.stop(id) is False
    below = psutil.Process(agent.pid).children
    await eventually(lambda: len(below(recursive=True)) == 2)  # The spawner and its spare.


async def test_no_process_outlives_a_job_that_ends_by_itself(agent):
    await agent.run("sleep 999 & exit 0", submission_id="leaver")
    assert await survivors(agent, "leaver") == []


async def test_a_stopped_job_gets_its_grace_period_and_is_then_killed(start_agent, tmp_path):
    patient = await start_agent(config="[jobs]\nstop_grace = '10m'")
    tidy = f"echo tidying; {until_exists(tmp_path / 'gate')}; echo tidied; exit"
    id = await patient.submit(f"(trap '{tidy}' TERM; echo ready; while :; do sleep 0.1; done)")
    await wait_for_output(patient, id, "ready")
    await patient.stop(id)
    await wait_for_output(patient, id, "tidying")
    assert (await patient.job(id))["status"] == "RUNNING"
    (tmp_path / "gate").touch()
    await patient.wait_until(id, "STOPPED")
    assert (await patient.logs(id)).endswith("tidied\n")

    hasty = await start_agent(env={"RAY_JOB_STOP_WAIT_TIME_S": "0.1"})
    id = await hasty.submit("trap '' TERM; echo ready; while :; do sleep 999 & sleep 0.01; done")
    await wait_for_output(hasty, id, "ready")
    await hasty.stop(id)
    await hasty.wait_until(id, "STOPPED")
    assert await survivors(hasty, id) == []


async def test_a_stop_at_any_moment_after_submit_works(agent):
    async def submit_and_stop(pause):
        id = await agent.submit("sleep 999")
        await asyncio.sleep(pause)
        assert await agent.stop(id)
        await agent.wait_until(id, "STOPPED")
        assert await survivors(agent, id) == []

    for step in range(15):
        await submit_and_stop(step / 2000)


async def test_delete_waits_for_the_end_and_then_holds(agent):
    await agent.submit("echo first; sleep 999", submission_id="x")
    await wait_for_output(agent, "x", "first")
    refused = await agent.request("DELETE", "/api/jobs/x")
    assert (refused.status, "stop it first" in refused.text) == (409, True)

    await agent.stop("x")

    async def deleted():
        return (await agent.request("DELETE", "/api/jobs/x")).status == 200

    await eventually(deleted)
    await agent.kill()
    await agent.start()
    assert (await agent.request("GET", "/api/jobs/x")).status == 404
    assert list((agent.state_dir / "logs").iterdir()) == []
    assert await agent.run("echo second", submission_id="x") == "second\n"


async def test_cpu_time_and_memory_are_shown_while_running_and_kept(agent, tmp_path):
    burn = (
        "import os, time\nheld = b'x' * 80_000_000\n"
        "while time.process_time() < 0.3: pass\nprint('burnt')\n"
        f"while not os.path.exists('{tmp_path}/gate'): time.sleep(0.02)"
    )
    id = await agent.submit(f'{sys.executable} -c "{burn}"')
    await wait_for_output(agent, id, "burnt")

    running = (await record(agent, id))["usage"]
    (tmp_path / "gate").touch()
    finished = (await agent.get(f"/remora/v1/jobs/{id}?wait=60"))["usage"]

    assert running["cpu_seconds"] >= 0.25
    assert 80_000_000 < running["memory_bytes"] < 160_000_000
    assert finished["cpu_seconds"] >= 0.3
    assert 80_000_000 < finished["peak_memory_bytes"] < 160_000_000
