"""A copy of a state directory, as on a cloned machine, must not run as the same agent."""

import signal
import subprocess

import pytest

from remora.testing import eventually
from support.fleet import BRISK, listed, published


@pytest.fixture
def clone_of(redis, start_agent, tmp_path):
    async def clone(original, *flags):
        subprocess.run(["cp", "--archive", original.state_dir, tmp_path / "copy"], check=True)
        flags = ("--state-dir", str(tmp_path / "copy"), *flags)
        return await redis.start_agent(start_agent, *flags, node="copy", env=BRISK, wait=False)

    return clone


@pytest.mark.parametrize("flags", [(), ("--advertise-address", "127.0.0.1:1")], ids=str)
async def test_the_second_refuses_to_start(redis, start_agent, clone_of, tmp_path, flags):
    """With the flag, both have one address, and only its heartbeats show the first."""
    first = await redis.start_agent(start_agent, *flags, env=BRISK)
    first.config = "[jobs]\nmax_running = 1"
    await first.restart()
    await first.submit("sleep 300", submission_id="running")
    await first.submit(f"touch {tmp_path}/ran", submission_id="queued")
    await published(redis, "queued", "PENDING")

    second = await clone_of(first, *flags)

    assert await second.exited() == 78
    assert "To give this agent a new identity" in second.output
    assert not (tmp_path / "ran").exists()
    other = await redis.start_agent(start_agent, node="other", env=BRISK)
    assert await listed(other) == [("queued", "PENDING"), ("running", "RUNNING")]


async def test_of_two_that_start_together_one_serves(redis, start_agent, clone_of):
    first = await redis.start_agent(start_agent, env=BRISK)
    await first.kill(signal.SIGTERM)

    second = await clone_of(first)
    first.launch()

    await eventually(lambda: all(agent.output.strip() for agent in (first, second)))
    await eventually(lambda: first.process.poll() or second.process.poll())
    serving, refused = (second, first) if first.process.poll() else (first, second)
    assert "new identity" in refused.output
    await eventually(lambda: "listening on" in serving.output)


async def test_one_that_was_away_while_its_copy_started_shuts_down(redis, start_agent, clone_of):
    first = await redis.start_agent(start_agent, env=BRISK)
    first.process.send_signal(signal.SIGSTOP)
    second = await clone_of(first)
    await eventually(lambda: "listening on" in second.output)

    first.process.send_signal(signal.SIGCONT)

    await first.exited()
    assert "new identity" in first.output
    assert second.process.poll() is None


async def test_a_state_directory_may_move_after_a_crash(redis, start_agent, clone_of):
    first = await redis.start_agent(start_agent, env=BRISK)
    await first.kill()

    second = await clone_of(first)

    await eventually(lambda: "listening on" in second.output)
