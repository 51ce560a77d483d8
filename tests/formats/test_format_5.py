"""Format 5 adds annotations, dependencies, schedules, and the uploads that are kept for reruns.

Never change the files under `5/`. `state/` is that of a drained agent. "made" had changed its
`working_dir`. "last" waited for it, for "queued", and for "dropped", of which no tombstone is left.
"resumed" was to resume "made". The schedule "hourly" had skipped 01:00 and 02:00 of 2027-01-01, and
run 03:00. "weekly" is a suspended RayCronJob. `store.json` has their summaries, and no package.
"""

import shutil
from pathlib import Path

from support.dependencies import output_of
from support.fleet import BRISK
from support.formats import KEEP_EVERYTHING, restore_store
from support.schedules import ROOT, Clock, history

FORMAT_5 = Path(__file__).parent / "5"


async def test_waiting_jobs_and_schedules_go_on(redis, start_agent, tmp_path):
    clock, state = Clock(tmp_path, "01-01T03:00"), tmp_path / "state"
    flags = ("--state-dir", str(shutil.copytree(FORMAT_5 / "state", state)))
    options = {"node": "node", "config": KEEP_EVERYTHING, "plugins": clock.plugins, "env": BRISK}
    agent = await redis.start_agent(start_agent, *flags, **options)
    await agent.request("DELETE", "/remora/v1/drain")

    assert (await output_of(agent, "last")).endswith("\nchanged\n")
    assert await output_of(agent, "resumed") == "changed\n"
    assert (await agent.cli("job", "rerun", "made")).stdout == "original\n"
    clock.set("01-01T04:00")
    *_, run = await history(agent, "hourly", 2, "SUCCEEDED", "SUCCEEDED")
    assert (run["id"], await agent.logs(run["id"])) == ("hourly-20270101-040000", "original\n")
    weekly = await agent.get(f"{ROOT}/weekly", params={"reveal": "false"})
    pod = weekly["template"]["work"]["pod"]
    assert (weekly["paused"], pod["files"], list(pod["env"])) == (
        True,
        ["/code/train.py"],
        ["MODE"],
    )


async def test_another_agent_reads_the_summaries(redis, start_agent):
    restore_store(redis, FORMAT_5)
    agent = await redis.start_agent(start_agent, node="other")

    found = [
        (each["name"], each["kind"], each["cron"]) for each in await agent.section("schedules")
    ]

    assert found == [("hourly", "job", "@hourly"), ("weekly", "rayjob", "@weekly")]
