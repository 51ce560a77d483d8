import pytest

from remora.testing import eventually


@pytest.fixture
def agent_options(receiver):
    return {
        "plugins": {"webhook": "remora_webhook"},
        "config": f'[webhook]\nurl = "{receiver.url}"\nretries = 2\nfirst_delay = "10ms"',
    }


async def outbox_is_empty(agent):
    return await agent.section("webhook") == {"waiting": 0}


async def test_the_end_of_a_job_is_posted_until_it_is_accepted(agent, receiver):
    receiver.statuses = [503, 500]

    id = await agent.submit("exit 3")

    await eventually(lambda: len(receiver.received) == 3)
    event = receiver.received[-1]
    assert (event["id"], event["status"], event["exit_code"]) == (id, "FAILED", 3)
    await eventually(lambda: outbox_is_empty(agent))
    assert (await agent.plugin("webhook"))["last_error"] is None


async def test_giving_up_shows_in_the_status(agent, receiver):
    receiver.statuses = [500] * 10

    id = await agent.submit("true")

    await eventually(lambda: len(receiver.received) == 3)
    await eventually(lambda: outbox_is_empty(agent))
    assert (await agent.plugin("webhook"))["last_error"] == f"gave up on job {id}: HTTP 500"


async def test_retries_outlast_a_crash(start_agent, agent_options, receiver):
    receiver.statuses = [503] * 100
    agent_options["config"] = f'[webhook]\nurl = "{receiver.url}"'
    agent = await start_agent(**agent_options)
    await agent.submit("true")
    await eventually(lambda: receiver.received)

    await agent.kill()
    receiver.statuses, receiver.received = [], []
    await agent.start()

    await eventually(lambda: outbox_is_empty(agent))
    assert receiver.received[-1]["status"] == "SUCCEEDED"
