"""Output is exact on every route, and a follower hears the truth about the end."""

import asyncio
import os
import signal

import aiohttp

from remora.testing import eventually
from support.jobs import follow, frames_of, wait_for_output
from support.processes import until_exists

EXACT = {
    "echo one; echo two >/dev/stderr; echo three": "one\ntwo\nthree\n",
    r"printf 'a\377b'": "a\ufffdb",
    r"printf '1\r2\r'": "1\r2\r",
    r"printf 'cut \342\202'": "cut \ufffd",
    r"printf '\000\033[0m\042\134'": '\0\x1b[0m"\\',
    "true": "",
    r"head -c 10485760 /dev/zero | tr '\0' x": "x" * 10 * 2**20,
    r"yes '€' | tr -d '\n' | head -c 300000": "€" * 100_000,
    r"head -c 100000 /dev/zero | tr '\0' '\377'": "\ufffd" * 100_000,
}


async def raw(agent, id, query=""):
    reply = await agent.request("GET", f"/remora/v1/jobs/{id}/logs?{query}")
    return int(reply.headers["X-Remora-Log-Offset"]), reply.body


async def test_output_is_exact_on_both_of_rays_routes(agent):
    for entrypoint, expected in EXACT.items():
        id = await agent.submit(entrypoint)
        frames = await frames_of(agent, id)

        assert (await agent.job(id))["status"] == "SUCCEEDED"
        matches = ("".join(frames) == expected, await agent.logs(id) == expected)
        assert matches == (True, True), entrypoint
        assert all(0 < len(frame.encode()) <= 32_768 for frame in frames)


async def test_a_follower_gets_each_write_and_a_split_character_whole(agent, tmp_path):
    id = await agent.submit(rf"printf 'a\342'; {until_exists(tmp_path / 'go')}; printf '\202\254'")
    async with follow(agent, id) as socket:
        assert await socket.receive_str() == "a"
        (tmp_path / "go").touch()
        assert await socket.receive_str() == "€"


async def test_a_followers_ping_is_answered(agent):
    url = f"{agent.url}/api/jobs/{await agent.submit('sleep 999')}/logs/tail"
    async with agent.session.ws_connect(url, headers=agent.auth, autoping=False) as socket:
        await socket.ping()
        assert (await socket.receive()).type is aiohttp.WSMsgType.PONG


async def test_a_shutdown_aborts_followers_and_sends_no_close_frame(agent):
    id = await agent.submit("echo ready; sleep 999")
    url = f"{agent.url}/remora/v1/jobs/{id}/logs?follow=true"
    async with follow(agent, id) as socket, agent.session.get(url, headers=agent.auth) as bytes_:
        await socket.receive_str()

        assert await agent.kill(signal.SIGTERM) == 0

        assert (await socket.receive()).type is not aiohttp.WSMsgType.CLOSE
        [outcome] = await asyncio.gather(bytes_.read(), return_exceptions=True)
        assert isinstance(outcome, aiohttp.ClientError)
    assert "Traceback" not in agent.output


async def test_a_follower_that_never_reads_holds_up_no_one(agent, tmp_path):
    id = await agent.submit(f"{until_exists(tmp_path / 'go')}; yes | head -c 50000000")
    async with follow(agent, id):
        (tmp_path / "go").touch()
        assert sum(map(len, await frames_of(agent, id))) == 50_000_000


async def test_raw_bytes_resume_from_an_offset_or_the_last_lines(agent, tmp_path):
    id = await agent.submit(rf"seq 50000; printf '\377'; {until_exists(tmp_path / 'go')}; echo end")
    await wait_for_output(agent, id, "\ufffd")
    whole = b"".join(b"%d\n" % number for number in range(1, 50_001)) + b"\xff"

    assert await raw(agent, id) == (0, whole)
    assert await raw(agent, id, "offset=4") == (4, whole[4:])
    assert await raw(agent, id, "lines=2") == (len(whole) - 7, b"50000\n\xff")
    assert await raw(agent, id, "lines=0") == (len(whole), b"")
    assert await raw(agent, id, "lines=99999") == (0, whole)
    assert (await raw(agent, id, "lines=40000"))[1].startswith(b"10002\n")
    following = asyncio.create_task(raw(agent, id, f"offset={len(whole)}&follow=true"))
    (tmp_path / "go").touch()
    assert await following == (len(whole), b"end\n")
    assert (await raw(agent, id, "lines=1"))[1] == b"\xffend\n"


async def test_the_cap_keeps_the_newest_part_and_its_offsets(start_agent):
    agent = await start_agent(config="[jobs]\nmax_log_size = '1MiB'")
    whole = b"".join(b"%d\n" % number for number in range(1, 1_000_001))

    text = await agent.run("seq 1000000", submission_id="chatty")

    offset, kept = await raw(agent, "chatty")
    assert 2**20 <= len(kept) <= 2**20 + 128 * 1024
    assert kept == whole[offset:]
    notice, _, rest = text.partition("\n")
    assert f"{offset} bytes of output were dropped" in notice
    assert rest.encode() == kept
    [log] = (agent.state_dir / "logs").iterdir()
    await eventually(lambda: log.stat().st_blocks * 512 < 2 * 2**20)


async def test_output_after_a_truncation_is_kept_and_followed_and_capped(start_agent, tmp_path):
    agent = await start_agent(config="[jobs]\nmax_log_size = '1MiB'")
    gates = [until_exists(tmp_path / name) for name in ("second", "third")]
    id = await agent.submit(f"seq 900000; {gates[0]}; seq 100000; {gates[1]}; seq 400000")
    await wait_for_output(agent, id, "\n900000\n")
    [log] = (agent.state_dir / "logs").iterdir()
    second = "".join(f"{number}\n" for number in range(1, 100_001))

    async with follow(agent, id) as follower:

        async def read_until(end):
            text = ""
            while not text.endswith(end):
                text += await follower.receive_str()
            return text

        await read_until("\n900000\n")
        os.truncate(log, 0)
        (tmp_path / "second").touch()
        assert await read_until("\n100000\n") == second
    assert await agent.logs(id) == second

    (tmp_path / "third").touch()
    await agent.wait_until(id, "SUCCEEDED")
    assert 2**20 <= len((await raw(agent, id))[1]) <= 2**20 + 128 * 1024
