"""What scripts that were written for Ray count on, where no cluster is needed to see it."""

import json
import shlex
import sys

import pytest

from support.jobs import wait_for_output
from support.processes import until_exists

SAVES = """
import os, signal, sys
def save(number, _):
    print(signal.Signals(number).name)
    os.system(sys.argv[1])
    sys.exit("saved")
signal.signal(signal.SIGINT, save)
signal.signal(signal.SIGTERM, save)
print("ready")
signal.pause()
"""


def saving(command):
    return shlex.join(["python", "-c", SAVES, command])


async def test_a_jobs_own_variables_govern_its_stop_and_no_other(start_agent, tmp_path):
    agent = await start_agent(config="[jobs]\nstop_grace = 0.3")
    variables = {"RAY_JOB_STOP_WAIT_TIME_S": "200", "RAY_JOB_STOP_SIGNAL": "SIGINT"}
    slowly = saving(until_exists(tmp_path / "go"))
    patient = await agent.submit(slowly, runtime_env={"env_vars": variables})
    usual = await agent.submit(slowly)
    for id in (patient, usual):
        await wait_for_output(agent, id, "ready")
        await agent.stop(id)

    await agent.wait_until(usual, "STOPPED")
    (tmp_path / "go").touch()
    await agent.wait_until(patient, "STOPPED")

    assert await agent.logs(patient) == "ready\nSIGINT\nsaved\n"
    assert "SIGINT" not in await agent.logs(usual)
    assert "saved" not in await agent.logs(usual)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RAY_JOB_STOP_SIGNAL", "SIGKILL"),
        *(("RAY_JOB_STOP_WAIT_TIME_S", value) for value in ("soon", "-1", "nan")),
    ],
)
async def test_a_stop_variable_that_makes_no_sense_is_named_in_the_log(agent, name, value):
    id = await agent.submit(saving("true"), runtime_env={"env_vars": {name: value}})
    await wait_for_output(agent, id, "ready")

    await agent.stop(id)

    await agent.wait_until(id, "STOPPED")
    warning, *rest = (await agent.logs(id)).splitlines()
    assert (warning.startswith(f"{name} is ignored"), rest) == (True, ["ready", "SIGTERM", "saved"])


async def test_refusals_have_the_words_that_scripts_look_for(agent):
    await agent.wait_until(await agent.submit("sleep 999", submission_id="j"), "RUNNING")
    again = {"entrypoint": "true", "submission_id": "j"}

    assert "Job x does not exist" in (await agent.request("GET", "/api/jobs/x")).text
    assert (
        "submission_id j already exists"
        in (await agent.request("POST", "/api/jobs/", json=again)).text
    )
    assert (
        "but it is in a non-terminal state RUNNING"
        in (await agent.request("DELETE", "/api/jobs/j")).text
    )


async def test_the_python_launcher_changes_no_variable_and_no_argument(start_agent, tmp_path):
    (tmp_path / "python-by-another-name").symlink_to(sys.executable)
    (tmp_path / "noisy").write_text("echo BASH_ENV was read")
    agent = await start_agent("--ray-python", str(tmp_path / "python-by-another-name"))
    variables = {"a.b": "1", "BASH_ENV": str(tmp_path / "noisy"), "X": "$(x)", "E": ""}
    arguments = ["", "a b", "*", "$HOME", "-c", "\n"]
    show = "import json, os, sys; print(json.dumps([dict(os.environ), sys.argv[1:]]))"
    settings = [f"{name}={value}" for name, value in variables.items()]

    log = await agent.run(shlex.join(["env", *settings, "python", "-c", show, *arguments]))

    env, argv = json.loads(log)
    assert ({name: env.get(name) for name in variables}, argv) == (variables, arguments)
