"""A very short job's start is written with its end, and nobody misses it."""

import pytest

from remora.testing import eventually
from support.jobs import record, wait_for_message, wait_for_output
from support.plugins import write_plugins

# Makes every job count as very short, however slow the machine is.
LISTENER = """
    from remora_plugins.jobs import record
    record._DEFER_SECONDS = 600

    @hookimpl
    async def job_changed(event):
        print(">", event.status, event.attempt, event.revision, event.sequence, flush=True)
"""


@pytest.fixture
def agent_options(tmp_path):
    config = "[jobs]\nfirst_retry_delay = '10ms'"
    return {"plugins": write_plugins(tmp_path, listener=LISTENER), "config": config}


async def heard_until(agent, status):
    """Return each event's status and attempt. Revisions and sequences must only rise."""
    await eventually(lambda: f"> {status}" in agent.output)
    events = [line.split()[1:] for line in agent.output.splitlines() if line.startswith("> ")]
    for column in (2, 3):
        numbers = [int(event[column]) for event in events]
        assert numbers == sorted(set(numbers))
    return [" ".join(event[:2]) for event in events]


async def test_each_attempt_is_announced_and_listed(agent):
    id = await agent.submit("test $REMORA_JOB_ATTEMPT = 2", metadata={"remora/backoff-limit": "1"})

    heard = await heard_until(agent, "SUCCEEDED")

    assert heard == ["PENDING 1", "RUNNING 1", "PENDING 2", "RUNNING 2", "SUCCEEDED 2"]
    attempts = (await record(agent, id))["attempts"]
    assert [(a["exit_code"], bool(a["start_time"])) for a in attempts] == [(1, True), (0, True)]


async def test_a_job_whose_start_is_not_written_yet_can_be_stopped(agent):
    id = await agent.submit("echo ready; sleep 999")
    await wait_for_output(agent, id, "ready")

    assert await agent.stop(id)

    assert await heard_until(agent, "STOPPED") == ["PENDING 1", "RUNNING 1", "STOPPED 1"]


async def test_a_crash_before_the_start_is_written_does_not_run_the_job_again(agent):
    id = await agent.submit("echo ready; sleep 999")
    await wait_for_output(agent, id, "ready")
    assert (await agent.job(id))["status"] == "PENDING"
    await agent.kill()

    await agent.start()
    await agent.stop(id)

    await agent.wait_until(id, "STOPPED")
    assert await agent.logs(id) == "ready\n"
    assert len((await record(agent, id))["attempts"]) == 1


async def test_a_job_is_running_while_a_plugin_works_on_its_results(start_agent, tmp_path):
    shipper = """
        import asyncio

        @hookimpl
        @time_limit(None)
        async def after_attempt():
            await asyncio.Event().wait()
    """
    agent = await start_agent(plugins=write_plugins(tmp_path, listener=LISTENER, shipper=shipper))

    id = await agent.submit("true")

    assert (await wait_for_message(agent, id, "'shipper' is at work"))["status"] == "RUNNING"
