"""A follower of a silent job is pinged, whichever agent it asks, and need not answer in time."""

import asyncio

from aiohttp import WSMsgType
from yarl import URL

from support.fleet import PLACER, start_fleet
from support.plugins import write_plugins
from support.processes import until_exists
from support.redis import Redis

PING, CLOSE = (WSMsgType.PING, b""), (WSMsgType.CLOSE, (1000).to_bytes(2))


class SilentFollower:
    """Reads frames and answers none, which a websocket library would not allow after a close."""

    async def connect(self, agent, id):
        url = URL(agent.url)
        self.reader, self.writer = await asyncio.open_connection(url.host, url.port)
        self.writer.write(
            f"GET /api/jobs/{id}/logs/tail HTTP/1.1\r\nHost: {url.authority}\r\n"
            f"Authorization: Bearer {agent.token}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
            f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}==\r\n\r\n".encode()
        )
        assert (await self.reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 101")
        return self

    async def frame(self, *, skipping=None):
        async with asyncio.timeout(30):  # Half of what proxies commonly allow.
            while True:
                kind, size = await self.reader.readexactly(2)
                frame = WSMsgType(kind & 0x0F), await self.reader.readexactly(size)
                if frame != skipping:
                    return frame

    async def answer_the_close(self):
        self.writer.write(b"\x88\x82\0\0\0\0" + CLOSE[1])
        await self.reader.read()
        self.writer.close()


async def test_followers_are_pinged_until_they_answer_the_close(start_agent, tmp_path):
    plugins, config = write_plugins(tmp_path, placer=PLACER), "[resources]\nenabled = false"
    (tmp_path / "hold").touch()
    with Redis() as redis:
        a, b = await start_fleet(redis, start_agent, "ab", plugins=plugins, config=config)
        entrypoint = f"printf begun; {until_exists(tmp_path / 'go')}; printf ended"
        id = await a.submit(entrypoint, entrypoint_num_cpus=1)
        relayed = await SilentFollower().connect(a, id)
        (tmp_path / "hold").unlink()
        await a.wait_until(id, "RUNNING")
        direct, forwarded = [await SilentFollower().connect(agent, id) for agent in (b, a)]
        followers = (direct, forwarded, relayed)

        for follower in followers:
            assert await follower.frame(skipping=PING) == (WSMsgType.TEXT, b"begun")
            assert await follower.frame() == PING
        (tmp_path / "go").touch()

        for follower in followers:
            assert await follower.frame(skipping=PING) == (WSMsgType.TEXT, b"ended")
            assert await follower.frame(skipping=PING) == CLOSE
            # Three pings outlast the 10 s that aiohttp waits for the answer by default.
            assert [await follower.frame() for _ in range(3)] == [PING] * 3
            await follower.answer_the_close()
        assert "Traceback" not in a.output + b.output
