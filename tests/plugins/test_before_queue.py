"""A plugin holds stored jobs back before the queue."""

from pathlib import Path

import pytest

from support.fleet import start_fleet
from support.jobs import in_journal, record, wait_for_message, wait_until_gone
from support.plugins import assert_named, write_plugins
from support.redis import Redis

PLUGINS = {"approvals": Path(__file__).with_name("approvals.py")}


@pytest.fixture
def agent_options():
    config = 'hook_timeout = "2s"\n[jobs]\nmax_running = 1\n[resources]\nnum_cpus = 1'
    return {"plugins": PLUGINS, "config": config}


async def held(agent, name, policies=(), **fields):
    metadata = {"remora/approval": name, **dict(policies)}
    id = await agent.submit("echo ran", metadata=metadata, **fields)
    await wait_for_message(agent, id, f"Waiting for the approval {name!r}.")
    return id


async def test_a_held_job_takes_no_slot_and_no_reservation(agent):
    id = await held(agent, "release", entrypoint_num_cpus=1)

    assert await agent.run("echo other", entrypoint_num_cpus=1) == "other\n"
    assert (await agent.job(id))["status"] == "PENDING"
    await agent.request("PUT", "/approvals/release/yes")

    await agent.wait_until(id, "SUCCEEDED")


async def test_a_held_job_can_be_stopped_and_keeps_its_deadline_past_the_hook_timeout(agent):
    stopped = await held(agent, "never")
    late = await held(agent, "never", {"remora/active-deadline-seconds": "3"})

    assert await agent.stop(stopped)

    await agent.wait_until(stopped, "STOPPED")
    assert (await agent.wait_until(late, "FAILED"))["error_type"] == "JOB_DEADLINE_EXCEEDED"
    assert (await agent.plugin("approvals"))["last_error"] is None


async def test_a_refusal_is_final_and_an_outage_is_not(agent):
    id = await held(agent, "release", {"remora/backoff-limit": "3"})

    await agent.request("PUT", "/approvals/release/unsure")
    await wait_for_message(agent, id, "The approver is away.")
    await agent.request("PUT", "/approvals/release/no")

    assert (await agent.wait_until(id, "FAILED"))[
        "message"
    ] == "The approval 'release' was refused."
    assert ((await record(agent, id))["attempt"], await agent.logs(id)) == (1, "")


async def test_a_held_job_survives_a_reboot_and_waits_for_its_plugin(agent):
    id = await held(agent, "release")
    await agent.kill()
    # An attempt's hold says in which boot it began, so this is what a reboot looks like.
    in_journal(agent, "UPDATE holds SET key = 'an earlier boot' WHERE kind = 'attempt'")

    agent.env["REMORA_APPROVALS_ENABLED"] = "false"
    await agent.start()
    await wait_for_message(agent, id, "needs a plugin that is not running")
    agent.env.clear()
    await agent.restart()

    await wait_for_message(agent, id, "Waiting for the approval")
    await agent.request("PUT", "/approvals/release/yes")
    await agent.wait_until(id, "SUCCEEDED")
    assert await agent.logs(id) == "ran\n"


async def test_a_key_that_is_taken_or_lacks_the_prefix_fails_its_plugin(start_agent, tmp_path):
    source = "@hookimpl\ndef policy_keys(): return [PolicyKey({!r}, str, 'text')]".format
    plugins = write_plugins(tmp_path, taken=source("remora/priority"), bare=source("colour"))

    agent = await start_agent(plugins=plugins)

    causes = {"taken": "is taken by the plugin 'jobs'", "bare": "does not start with 'remora/'"}
    await assert_named(agent, causes, "failed")


async def test_a_plugin_stops_and_deletes_a_job_of_another_agent(start_agent):
    with Redis() as redis:
        a, b = await start_fleet(redis, start_agent, "ab", plugins=PLUGINS)
        id = await held(b, "never", submission_id="a b+c")

        await a.request("DELETE", f"/approvals/jobs/{id}")
        await b.wait_until(id, "STOPPED")
        await a.request("DELETE", f"/approvals/jobs/{id}")

        await wait_until_gone(b, id)
