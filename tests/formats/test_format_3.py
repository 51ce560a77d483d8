"""Format 3 adds plugins' event cursors, stored verdicts and deletes that are to be retried.

Never change the files under `3/`. `state/` has the journal of an agent whose `job_changed` had
heard only of the job "heard", and whose job "held" waited for an approval. The agent of `peer/` was
stopped while "cut-off" ran, and then declared dead. While it was down, the RayJob of its job
"moved" was deleted. `store.json` has the store's records from then.
"""

import shutil
from pathlib import Path

import pytest

from remora.testing import eventually
from support.formats import KEEP_EVERYTHING, restore_store
from support.jobs import wait_for_message, wait_until_gone
from support.plugins import write_plugins
from support.redis import Redis

FORMAT_3 = Path(__file__).parent / "3"
APPROVALS = Path(__file__).parent.parent / "plugins" / "approvals.py"
LISTENER = "@hookimpl\nasync def job_changed(event): print('>', event.id, event.status, flush=True)"


@pytest.fixture
def start_from(start_agent, tmp_path):
    def start(name, **options):
        flags = ("--state-dir", str(shutil.copytree(FORMAT_3 / name, tmp_path / name)))
        return redis.start_agent(start_agent, *flags, node=name, config=KEEP_EVERYTHING, **options)

    with Redis() as redis:
        restore_store(redis, FORMAT_3)
        yield start


async def test_a_backlog_a_held_job_and_a_verdict_are_read(start_from, tmp_path):
    plugins = write_plugins(tmp_path, listener=LISTENER) | {"approvals": APPROVALS}

    agent = await start_from("state", plugins=plugins)

    await eventually(lambda: "> unheard SUCCEEDED" in agent.output)
    assert "> heard" not in agent.output
    await wait_for_message(agent, "held", "Waiting for the approval 'release'.")
    await agent.request("PUT", "/approvals/release/yes")
    await agent.wait_until("held", "SUCCEEDED")
    job = await agent.job("cut-off")
    assert (job["status"], "declared its node dead" in job["message"]) == ("FAILED", True)


async def test_a_delete_is_retried(start_from):
    peer = await start_from("peer")
    assert (await peer.job("moved"))["status"] == "SUCCEEDED"

    await start_from("state")

    await wait_until_gone(peer, "moved")
