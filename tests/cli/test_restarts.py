import asyncio
import signal

import pytest

from remora import Client
from remora.api import NotFound
from support.commands import started
from support.processes import until_exists


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
async def test_followers_ride_through_restarts_with_no_gap_or_repeat(agent, tmp_path, ending):
    # Far more than the sockets hold, so that each restart cuts the stream in mid-chunk.
    script = f"seq 2000000; {until_exists(tmp_path / 'gate')}; printf end; exit 9"
    expected = "".join(f"{n}\n" for n in range(1, 2000001)).encode() + b"end"
    async with started(agent, "job", "submit", "--job-id=j", "--", "sh", "-c", script) as submit:
        await submit.stderr.readline()
        async with started(agent, "job", "logs", "-f", "j") as logs:
            received = {submit: b"", logs: b""}
            for _ in range(2):
                for follower in received:
                    received[follower] += await follower.stdout.readexactly(10**6)
                await agent.kill(ending)
                await agent.start()
            (tmp_path / "gate").touch()
            for follower, begun in received.items():
                assert begun + await follower.stdout.read() == expected
            assert (await submit.wait(), await logs.wait()) == (9, 0)


async def test_wait_gets_the_code_of_a_job_that_ended_while_no_agent_ran(agent, tmp_path):
    id = await agent.submit(f"{until_exists(tmp_path / 'gate')}; exit 7")
    told = asyncio.Queue()
    loop = asyncio.get_running_loop()
    client = Client(
        agent.url,
        token=agent.token,
        notify=lambda message: loop.call_soon_threadsafe(told.put_nowait, message),
    )
    client.job(id)
    waiting = asyncio.create_task(asyncio.to_thread(client.wait, id))

    await agent.kill()
    (tmp_path / "gate").touch()
    assert "Trying again" in await told.get()
    await agent.start()

    assert (await waiting).exit_code == 7


async def test_submit_gives_up_on_an_agent_that_stays_away(agent):
    command = ["job", "submit", "--patience=100ms", "--", "sh", "-c", "echo up; sleep 999"]
    async with started(agent, *command) as submit:
        await submit.stdout.readline()
        await agent.kill(signal.SIGTERM)

        assert b"No agent answers" in await submit.stderr.read()
        assert await submit.wait() == 1


async def test_a_follower_does_not_go_on_in_the_log_of_a_later_job(agent):
    client = Client(agent.url, token=agent.token)
    id = client.submit("echo first; sleep 999")
    following = client.logs(id, follow=True)
    assert next(following) == b"first\n"

    await agent.kill()
    await agent.start()
    client.stop(id)
    client.wait(id)
    client.delete(id)
    client.submit("echo the second job", submission_id=id)

    with pytest.raises(NotFound, match="another has its id"):
        next(following)


async def test_a_reader_is_told_what_the_log_cap_has_dropped(start_agent):
    agent = await start_agent(config='[jobs]\nmax_log_size = "64KiB"')
    whole = "".join(f"{n}\n" for n in range(1, 200001))
    id = await agent.submit("seq 200000")
    await agent.wait_until(id, "SUCCEEDED")

    done = await agent.cli("job", "logs", id)

    assert done.stdout
    assert whole.endswith(done.stdout)
    assert f"dropped {len(whole) - len(done.stdout)} bytes" in done.stderr
