"""Work that nobody watches, while its agents are killed."""

import asyncio

from remora.testing import eventually
from soak.faults.trial import in_time
from soak.users import answer

_LINKS = 16


async def pipeline(trial):
    """A chain that changes agent at each link runs each link once, in order, with its files."""
    agents, gate = (trial.agent, trial.peer), trial.gate("first")
    ids = [await trial.submit("0", f"{gate.wait}; echo 0 > links")]
    for number in range(1, _LINKS):
        script = f'sleep 0.3; cp "$REMORA_AFTER_DIR"/*/links . && echo {number} >> links'
        after = {"metadata": {"remora/after": ids[-1]}}
        ids.append(await trial.submit(str(number), script, agents[number % 2], **after))
    gate.open()

    await _kill_at_random(trial, agents)

    for id in ids:
        await trial.expect(id, "SUCCEEDED")
        assert trial.runs(id) == 1, f"{id} ran {trial.runs(id)} times"
    links = (await answer(agents, "GET", f"/remora/v1/jobs/{ids[-1]}/files/links")).text
    assert links.split() == [str(number) for number in range(_LINKS)], f"it got {links!r}"


async def schedule(trial):
    """Each second either runs once or is recorded as skipped."""
    path, ran = f"/remora/v1/schedules/{trial.name}", trial.directory / "fired"
    job = {"entrypoint": f"echo $REMORA_JOB_ID >> {ran}"}
    body = {"name": trial.name, "cron": "* * * * * *", "job": job}
    await answer([trial.agent], "PUT", path, json=body)

    await _kill_at_random(trial, [trial.agent])
    await answer([trial.peer], "POST", f"{path}/pause")

    async def settled():
        found = (await answer([trial.peer], "GET", path)).json()
        return not found["active"] and found["runs"][::-1]

    async with in_time("a run has not ended"):
        runs = await eventually(settled)
    await answer([trial.peer], "DELETE", path)
    seconds = [run["time"] + 1000 * n for run in runs for n in range(run["skipped"] or 1)]
    assert seconds == list(range(seconds[0], seconds[-1] + 1, 1000)), f"its runs are {runs}"
    started = [run["id"] for run in runs if run["id"]]
    assert sorted(ran.read_text().split()) == started, f"{started} are not those that ran"


async def _kill_at_random(trial, agents):
    for _ in range(4):
        await asyncio.sleep(trial.chance.uniform(0.5, 2))
        agent = trial.chance.choice(agents)
        await agent.kill()
        await agent.start()
