"""Faults of a plugin, which must cost nobody else anything. The plugins are in soak/plugins."""

import asyncio
import signal

from remora.testing import eventually
from soak.faults.trial import in_time
from soak.fleet import plugins
from soak.users import answer
from support.packages import upload


async def slow_listener(trial):
    """A slow `job_changed` hears of every change, in order, across SIGTERM and kill -9."""
    file, expected = trial.directory / "changes", {}
    file.touch()
    for ending in (signal.SIGTERM, signal.SIGKILL):
        metadata = {"append-changes-to": str(file)}
        names = (f"{ending.name}-{number}" for number in range(20))
        ids = await asyncio.gather(*(trial.submit(n, "true", metadata=metadata) for n in names))
        for id in ids:
            await trial.expect(id, "SUCCEEDED")
            expected[id] = ["PENDING", "RUNNING", "SUCCEEDED"]
        for id in ids[:5]:
            assert (await answer([trial.agent], "DELETE", f"/api/jobs/{id}")).json()["deleted"]
            expected[id].append("deleted")
        await trial.fleet.restart(trial.agent, ending)

    def heard():
        """A change may be repeated, so only its first line counts."""
        return [line.split() for line in dict.fromkeys(file.read_text().splitlines())]

    changes = sum(map(len, expected.values()))
    async with in_time(f"the plugin has not heard of all {changes} changes"):
        await eventually(lambda: len(heard()) >= changes)
    sequence = [int(number) for number, _, _ in heard()]
    assert sequence == sorted(sequence), f"the changes came in the order {sequence}"
    for id, statuses in expected.items():
        got = [status for _, job, status in heard() if job == id]
        assert got == statuses, f"the plugin heard {got} of {id}"


async def hung_threads(trial):
    """While a plugin's `to_thread` calls hang, all else goes on, and the log names the plugin."""
    agent = trial.agent
    finished = await trial.submit("finished", "echo result > file")
    await trial.expect(finished, "SUCCEEDED")
    log_size = len(agent.output)

    (await answer([agent], "POST", "/soak/hang")).json()
    trial.cleanup.push_async_callback(answer, [agent], "DELETE", "/soak/hang")

    async with in_time("a delete still hangs"):
        assert (await answer([agent], "DELETE", f"/api/jobs/{finished}")).json()["deleted"]
    async with in_time("an upload still hangs"):
        uri = await upload(agent, {"data.txt": trial.name})
    id = await trial.submit("working-dir", "cat data.txt", runtime_env={"working_dir": uri})
    await trial.expect(id, "SUCCEEDED")
    await _expect_in_log(agent, log_size, "thread_hanger")


async def blocked_loop(trial):
    """The log names a plugin that blocks the event loop."""
    log_size = len(trial.agent.output)

    (await answer([trial.agent], "POST", "/soak/block")).json()

    await _expect_in_log(trial.agent, log_size, "loop_blocker")


async def bad_text(trial):
    """A `JobFailure` whose text is not UTF-8 fails the job like any other."""
    id = await trial.submit("job", "true", metadata={"fail-with-bad-text": "yes"})

    for agent in trial.fleet.agents:
        await trial.expect(id, "FAILED", agent)
    assert not trial.runs(id), f"{id} ran"


async def failed_start(trial):
    """No queued job starts in an agent that lacks a required plugin, however slow its start."""
    # An agent of its own, because a queue of one would hold the users' jobs up too.
    faulty = plugins("slow_recovery", "unloadable")
    agent = trial.spare_agent("agent", "--max-running-jobs=1", plugins=faulty)
    await agent.start()
    gate = trial.gate("first")
    ended = trial.directory / "ended"
    first = await trial.submit("first", f"{gate.wait}; touch {ended}", agent)
    queued = await trial.submit("queued", "true", agent)
    await trial.expect(first, "RUNNING", agent)
    await agent.kill()
    gate.open()
    await eventually(ended.exists)

    agent.config = 'required_plugins = ["unloadable"]'
    agent.launch()

    assert await agent.exited() != 0, "the agent exited with 0"
    assert not trial.runs(queued), f"{queued} ran without the required plugin"
    agent.config = ""
    await agent.start()
    await trial.expect(queued, "SUCCEEDED", agent)
    assert trial.runs(queued) == 1, f"{queued} ran {trial.runs(queued)} times"


async def _expect_in_log(agent, start, plugin):
    async with in_time(f"the agent's log does not name {plugin}"):
        await eventually(lambda: plugin in agent.output[start:])
