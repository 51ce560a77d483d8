"""A stop reaches the elements that are on their way to a start."""

import psutil

from remora.testing import eventually
from support.arrays import counts, elements, submit_array
from support.plugins import write_plugins


async def test_elements_that_wait_their_turn_to_be_made_are_not(start_agent, tmp_path):
    gated = f"""
        import os

        @hookimpl
        async def accept_job(job):
            print("accepting", job.id, flush=True)
            while job.element and not os.path.exists("{tmp_path}/gate"):
                await asyncio.sleep(0.01)
    """
    agent = await start_agent(plugins=write_plugins(tmp_path, gated=gated))
    await submit_array(agent, "0-49%50", "sleep 600")
    await eventually(lambda: "accepting a_0" in agent.output)

    assert await agent.stop("a") is True
    (tmp_path / "gate").touch()

    await agent.wait_until("a", "STOPPED")
    assert list(await elements(agent)) == [0]
    assert await counts(agent) == {"stopped": 50}


async def test_elements_that_wait_their_turn_to_be_launched_are_not(start_agent, tmp_path):
    telling = """
        @hookimpl
        def prepare_job(job):
            print("preparing", job.id, flush=True)
    """
    agent = await start_agent(plugins=write_plugins(tmp_path, telling=telling))
    await agent.run("true")
    [spawner] = psutil.Process(agent.pid).children()

    async def all_have_heard():
        return all(job["stop_requested"] for job in (await elements(agent)).values())

    spawner.suspend()
    try:
        await submit_array(agent, "0-59%60", "sleep 600")
        await eventually(lambda: agent.output.count("preparing a_") == 60)
        await agent.stop("a")
        await eventually(all_have_heard)
    finally:
        spawner.resume()

    await agent.wait_until("a", "STOPPED")
    messages = [job["message"] for job in (await elements(agent)).values()]
    # Sixteen launches are under way, and one or two more have had a spare shim.
    assert messages.count("The job was stopped before its entrypoint started.") >= 40
