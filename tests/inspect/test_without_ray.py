"""Jobs that do not use Ray, or have not started."""

import asyncio
import os
import signal
import sys

import pytest

from support.commands import assert_refused, json_of
from support.jobs import wait_for_output

BROWSER = {"User-Agent": "Mozilla/5.0"}


@pytest.fixture
def agent_options(hasty):
    return {"env": hasty}


async def test_a_silent_job_shows_its_tree_and_whether_it_sleeps_or_spins(agent, inspections_of):
    inspections = inspections_of(agent)
    asleep = await agent.submit("echo begun; sh -c 'sleep 3600; true'; true")
    spinning = await agent.submit(f"{sys.executable} -c 'while True: pass'; true")

    idle, busy = await asyncio.gather(
        inspections.saying(asleep, "The job is idle, with no output for"),
        inspections.saying(spinning, "computes or loops, with no output for"),
    )

    shell, inner, sleep = idle["processes"]
    assert (inner["parent"], sleep["parent"]) == (shell["pid"], inner["pid"])
    assert (shell["role"], sleep["command"]) == ("entrypoint", "sleep 3600")
    assert idle["start_time"] - 50 <= idle["last_output_time"] <= idle["time"] - 1000
    assert (busy["cause"], busy["last_output_time"]) == ("spinning", None)
    assert f"The process {busy['processes'][1]['pid']} " in busy["conclusion"]
    assert busy["processes"][1]["cpu_percent"] >= 10
    assert f"`remora job stack {spinning}`" in busy["conclusion"]


async def test_a_stopped_process_is_the_cause_until_it_goes_on(start_agent, inspections_of):
    agent = await start_agent(config='[inspect]\nstalled_after = "1h"')
    id = await agent.submit("echo $$; kill -STOP $$; exec sleep 3600")
    inspections = inspections_of(agent)

    found = await inspections.saying(id, "is stopped by a signal")
    pid = int(await agent.logs(id))
    assert f"`kill -CONT {pid}`" in found["conclusion"]

    os.kill(pid, signal.SIGCONT)
    found = await inspections.saying(id, "The facts show no cause (the job wrote output")
    assert found["cause"] is None
    assert "try `remora job stack" in found["conclusion"]


async def test_a_job_that_has_not_started_says_what_it_waits_for(start_agent, inspections_of):
    agent = await start_agent(config="[jobs]\nmax_running = 2\n[resources]\nnum_cpus = 1")
    inspections = inspections_of(agent)
    first = await agent.submit("sleep 3600", entrypoint_num_cpus=1)
    await agent.wait_until(first, "RUNNING")
    reserving = await agent.submit("true", entrypoint_num_cpus=1)
    found = await inspections.saying(reserving, "The job has not started (waiting for 1 CPU")
    assert (found["cause"], found["processes"]) == ("not_started", [])

    await agent.wait_until(await agent.submit("sleep 3600"), "RUNNING")
    queued = await agent.submit("true")
    await inspections.saying(queued, "this node runs at most 2 at once).")

    await agent.stop(first)
    found = await inspections.saying(first, "does not hang: it has ended as STOPPED.")
    assert (found["cause"], found["processes"]) == (None, [])


async def test_the_command_ends_with_the_cause_and_shows_no_escapes(agent, inspections_of):
    id = await agent.submit("sh -c 'sleep 3600; true' '\x1b[2J' \"$(printf '\\377')\"; true")
    await inspections_of(agent).saying(id, "idle")

    done = await agent.cli("job", "inspect", id)

    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].startswith("Likely cause: The job is idle")
    assert "    sleep 3600\n" in done.stdout
    assert "\x1b" not in done.stdout
    assert "\\x1b[2J" in done.stdout
    assert (await json_of(agent, "job", "inspect", id))["cause"] == "idle"
    assert_refused(await agent.cli("job", "inspect", "nobody"), "nobody")


async def test_a_failed_jobs_message_is_printed_without_its_colour_codes(agent):
    id = await agent.submit(r"printf '\033[36mray::%s()\033[39m failed' load; false")
    await agent.wait_until(id, "FAILED")

    runs = await asyncio.gather(*(agent.cli("job", c, id) for c in ("inspect", "status", "wait")))

    assert ["ray::load() failed" in done.stdout + done.stderr for done in runs] == [True] * 3


async def test_a_browser_does_not_see_variables_that_the_shell_has_expanded(agent, inspections_of):
    entrypoint = "sh -c 'echo up; sleep 3600; true' $KEY https://me:$WORD@example.org/; true"
    id = await agent.submit(entrypoint, runtime_env={"env_vars": {"KEY": "hush", "WORD": "mum"}})
    await wait_for_output(agent, id, "up")

    shown = str(await inspections_of(agent).now(id))
    to_browser = str(await inspections_of(agent).now(id, headers=agent.auth | BROWSER))

    assert "hush" in shown
    assert "hush" not in to_browser
    assert "mum" not in shown + to_browser


async def test_an_agent_without_the_plugins_names_them(start_agent):
    agent = await start_agent(config="[inspect]\nenabled = false\n[profiling]\nenabled = false")

    inspect, stack = await asyncio.gather(*(agent.cli("job", c, "a") for c in ("inspect", "stack")))

    assert_refused(inspect, "older release", "under [inspect]")
    assert_refused(stack, "older release", "under [profiling]")
