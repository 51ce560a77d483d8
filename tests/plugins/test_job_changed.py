"""`job_changed` hears every event at least once and in order, whatever happens to the agent."""

import signal

import pytest

from remora.testing import eventually
from support.jobs import in_journal
from support.plugins import write_plugins

# It hears nothing while the file `busy` exists.
LISTENER = """
    import os, pathlib
    HERE = pathlib.Path(__file__).parent
    assert not os.environ.get("BROKEN")

    @hookimpl
    @time_limit(None)
    async def job_changed(event):
        while (HERE / "busy").exists():
            await asyncio.sleep(0.01)
        with open(HERE / "heard", "a") as file:
            print(event.id, event.status, file=file)
"""


@pytest.fixture
def agent_options(tmp_path):
    (tmp_path / "heard").touch()
    return {"plugins": write_plugins(tmp_path, listener=LISTENER)}


async def heard_up_to(tmp_path, id):
    await eventually(lambda: f"{id} SUCCEEDED" in (tmp_path / "heard").read_text())
    return (tmp_path / "heard").read_text().splitlines()


def events_of(*ids):
    return [f"{id} {status}" for id in ids for status in ("PENDING", "RUNNING", "SUCCEEDED")]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
async def test_a_backlog_is_heard_after_a_restart(agent, tmp_path, ending):
    await agent.run("true", submission_id="early")
    await heard_up_to(tmp_path, "early")
    (tmp_path / "busy").touch()
    ids = [f"job-{number}" for number in range(10)]
    for id in ids:
        await agent.run("true", submission_id=id)

    await agent.kill(ending)
    (tmp_path / "busy").unlink()
    await agent.start()

    heard = await heard_up_to(tmp_path, ids[-1])
    # Only a crash may repeat events.
    once = heard if ending == signal.SIGTERM else list(dict.fromkeys(heard))
    assert once == events_of("early", *ids)


async def test_a_failed_plugin_catches_up_however_far_behind(agent, tmp_path):
    agent.env["BROKEN"] = "1"
    await agent.restart()
    await agent.run("true", submission_id="first")
    await agent.kill(signal.SIGTERM)
    in_journal(agent, "UPDATE job_state SET sequence = sequence + 50000")
    await agent.start()
    await agent.run("true", submission_id="second")

    agent.env.clear()
    await agent.restart()

    assert await heard_up_to(tmp_path, "second") == events_of("first", "second")


async def test_a_backlog_for_a_plain_hook_lets_other_work_run(start_agent, tmp_path):
    plain = """
        import os
        assert not os.environ.get("BROKEN")

        @hookimpl
        def job_changed(event):
            print("> event", flush=True)
            asyncio.get_running_loop().call_soon(lambda: print("> other", flush=True))
    """
    agent = await start_agent(plugins=write_plugins(tmp_path, plain=plain))
    agent.env["BROKEN"] = "1"
    await agent.restart()
    await agent.run("true")

    agent.env.clear()
    await agent.restart()

    await eventually(lambda: agent.output.count("> other") == 3)
    lines = [line for line in agent.output.splitlines() if line.startswith("> ")]
    assert lines == ["> event", "> other"] * 3


async def test_a_plugin_hears_nothing_of_the_time_that_it_was_off(agent, tmp_path):
    agent.env["REMORA_LISTENER_ENABLED"] = "false"
    await agent.restart()
    await agent.run("true", submission_id="unheard")

    agent.env.clear()
    await agent.restart()
    await agent.run("true", submission_id="heard")

    assert await heard_up_to(tmp_path, "heard") == events_of("heard")
