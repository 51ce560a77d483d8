"""Format 2 adds the directories that are kept. Never change the files under `2/`.

`state/` is the state directory of an agent that was stopped while two jobs ran and one waited for
its retry. One of the two then ended, and the machine was rebooted. `store.json` has the records
that another agent had published to its store when it was killed.
"""

import shutil
from pathlib import Path

from support.formats import KEEP_EVERYTHING, restore_store
from support.jobs import files_of, no_directory_is_left, record
from support.redis import Redis

FORMAT_2 = Path(__file__).parent / "2"


async def test_a_state_directory_opens_with_its_jobs_files(start_agent, tmp_path):
    shutil.copytree(FORMAT_2 / "state", tmp_path / "agent1" / "state", symlinks=True)

    agent = await start_agent(config=KEEP_EVERYTHING)

    await agent.wait_until("between-attempts", "SUCCEEDED")
    await agent.wait_until("cut-off", "SUCCEEDED")
    await agent.wait_until("ended-unseen", "FAILED")
    jobs = (await agent.get("/remora/v1/jobs"))["jobs"]
    assert {job["id"]: (job["files"], await agent.logs(job["id"])) for job in jobs} == {
        "dropped": ("dropped", ""),
        "kept": ("kept", ""),
        "not-kept": (None, ""),
        "between-attempts": ("kept", "0\n1\n"),
        "cut-off": ("kept", "ready\nsaved\n"),
        "ended-unseen": ("kept", "ready\n"),
    }
    assert list(await files_of(agent, "kept")) == ["latest", "out/model"]
    assert (await agent.request("GET", "/remora/v1/jobs/kept/files/latest")).text == "weights\n"
    for job in jobs:
        await agent.request("DELETE", f"/api/jobs/{job['id']}")
    await no_directory_is_left(agent)


async def test_a_stores_records_are_read(start_agent):
    with Redis() as redis:
        restore_store(redis, FORMAT_2)
        agent = await redis.start_agent(start_agent, config=KEEP_EVERYTHING)

        finished, unfinished = [await record(agent, id) for id in ("finished", "unfinished")]

        assert (finished["status"], finished["files"]) == ("SUCCEEDED", "kept")
        assert (unfinished["status"], unfinished["policy"]["keep_files"]) == ("RUNNING", False)
