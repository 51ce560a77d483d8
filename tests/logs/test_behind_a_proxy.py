"""Remora's own client follows a silent job through a proxy that drops idle connections."""

import asyncio
import contextlib

from yarl import URL

from remora.testing import eventually
from support.commands import REMORA, in_background, variables
from support.processes import until_exists


class ImpatientProxy:
    """Passes on one request for each connection, and hangs up after a second of silence."""

    def __init__(self, agent):
        self.target = URL(agent.url)
        self.followers_dropped = 0

    async def serve(self, reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection(self.target.host, self.target.port)
        far_writer.write(request)
        with contextlib.closing(writer), contextlib.closing(far_writer):
            try:
                while data := await asyncio.wait_for(far_reader.read(65536), 1):
                    writer.write(data)
            except TimeoutError:
                self.followers_dropped += b"follow=" in request


async def test_the_command_goes_on_where_it_was_dropped_and_says_nothing(agent, tmp_path):
    id = await agent.submit(f"echo begun; {until_exists(tmp_path / 'go')}; echo ended")
    proxy = ImpatientProxy(agent)
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as listener:
        address = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        env = variables(agent, REMORA_ADDRESS=address)
        async with in_background([*REMORA, "job", "logs", "-f", id], env) as follower:
            await eventually(lambda: proxy.followers_dropped >= 3)
            (tmp_path / "go").touch()

            assert await follower.communicate() == (b"begun\nended\n", b"")
            assert follower.returncode == 0


async def test_nginx_is_told_not_to_hold_back_a_log(agent):
    id = await agent.submit("true")

    reply = await agent.request("GET", f"/remora/v1/jobs/{id}/logs?follow=true")

    assert reply.headers["X-Accel-Buffering"] == "no"
