import re

from support.commands import assert_refused, json_of, started
from support.plugins import write_plugins
from support.processes import until_exists


async def test_status_shows_the_agent_its_store_and_each_plugin(start_agent, tmp_path):
    plugins = write_plugins(tmp_path, broken="raise RuntimeError('no \\x1b[2J luck')")
    agent = await start_agent("--node-name=n1", plugins=plugins, config="[jobs]\nenabled = false")

    shown = (await agent.cli("status")).stdout

    assert f"n1 at {agent.url}" in shown
    for line in ("Store +embedded", "logs +running", "jobs +disabled", "broken +failed .* luck"):
        assert re.search(f"(?m)^{line}", shown), shown
    assert await json_of(agent, "status") == await agent.get("/remora/v1/status")


async def test_drain_waits_for_running_jobs_even_across_a_restart(agent, tmp_path):
    id = await agent.submit(until_exists(tmp_path / "gate"))
    await agent.wait_until(id, "RUNNING")
    async with started(agent, "drain") as drain:
        assert b"1 running" in await drain.stderr.readline()
        await agent.kill()
        await agent.start()
        assert_refused(await agent.cli("job", "submit", "true"), "drained")
        assert drain.returncode is None

        (tmp_path / "gate").touch()
        assert await drain.wait() == 0
    assert (await agent.job(id))["status"] == "SUCCEEDED"

    assert (await json_of(agent, "drain", "--undo"))["draining"] is False
    assert (await agent.cli("job", "submit", "true")).returncode == 0


async def test_drain_with_stop_ends_the_running_jobs(agent):
    id = await agent.submit("sleep 999")
    await agent.wait_until(id, "RUNNING")

    assert await json_of(agent, "drain", "--stop") == {"draining": True, "running": 0, "queued": 0}
    assert (await agent.job(id))["status"] == "STOPPED"


async def test_a_drain_that_is_undone_meanwhile_fails(agent):
    await agent.wait_until(await agent.submit("sleep 999"), "RUNNING")
    async with started(agent, "drain") as drain:
        await drain.stderr.readline()
        await agent.cli("drain", "--undo")

        assert b"undone" in await drain.stderr.read()
        assert await drain.wait() == 1
