"""What the first release stored opens, whole, in this one. Never change the files under `1/`.

`state/` is the state directory of an agent that was stopped while two jobs ran and one was queued.
One of the two then ended, and the machine was rebooted. `store.json` has the records that another
agent had published to its store when it was killed.
"""

import shutil
from pathlib import Path

from support.formats import KEEP_EVERYTHING, restore_store
from support.jobs import files_of, record
from support.redis import Redis

FORMAT_1 = Path(__file__).parent / "1"


async def test_a_state_directory_opens_and_its_work_goes_on(start_agent, tmp_path):
    shutil.copytree(FORMAT_1 / "state", tmp_path / "agent1" / "state")

    agent = await start_agent(config=KEEP_EVERYTHING)

    await agent.wait_until("queued", "SUCCEEDED")
    jobs = {job["submission_id"]: job for job in await agent.get("/api/jobs/")}
    assert {
        id: (job["status"], job["driver_exit_code"], await agent.logs(id))
        for id, job in jobs.items()
    } == {
        "succeeded": ("SUCCEEDED", 0, "café\r\n\ufffd"),
        "retried": ("FAILED", 3, "oops\noops\n"),
        "stopped": ("STOPPED", None, ""),
        "ended-unseen": ("FAILED", 7, "ready\ndone\n"),
        "cut-off": ("FAILED", None, "ready\n"),
        "queued": ("SUCCEEDED", 0, "from the package\n"),
    }
    assert list(await files_of(agent, "ended-unseen")) == ["go"]
    assert await files_of(agent, "succeeded") == {}
    assert "rebooted" in jobs["cut-off"]["message"]
    assert jobs["succeeded"]["runtime_env"] == {"env_vars": {"A": "1"}}
    assert [a["exit_code"] for a in (await record(agent, "retried"))["attempts"]] == [3, 3]
    by_metadata = await agent.get("/remora/v1/jobs?metadata=team=ml")
    assert [job["id"] for job in by_metadata["jobs"]] == ["succeeded"]
    rayjob = await agent.get("/remora/v1/rayjobs/paused")
    assert rayjob["status"]["jobDeploymentStatus"] == "Suspended"
    status = await agent.get("/remora/v1/status")
    assert status["id"] == (FORMAT_1 / "state" / "agent-id").read_text().strip()
    assert [plugin for plugin in status["plugins"] if plugin["last_error"]] == []


async def test_a_stores_records_are_read(start_agent):
    with Redis() as redis:
        restore_store(redis, FORMAT_1)
        agent = await redis.start_agent(start_agent, config=KEEP_EVERYTHING)

        nodes = {node["name"]: node["state"] for node in await agent.get("/remora/v1/nodes")}
        jobs = {job["submission_id"]: job["status"] for job in await agent.get("/api/jobs/")}

        assert nodes == {"head": "alive", "node-2": "unreachable"}
        assert jobs == {"finished": "SUCCEEDED", "unfinished": "RUNNING"}
        assert (await agent.job("finished"))["metadata"] == {"team": "ml"}
