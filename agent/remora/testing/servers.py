"""What pytest-aiohttp needs to call a real agent, and to be called by one."""

from dataclasses import dataclass, field
from typing import Any

from aiohttp import web
from aiohttp.test_utils import BaseTestServer
from yarl import URL

from remora.testing.process import AgentProcess


class AgentServer(BaseTestServer):
    """Shows `aiohttp_client` an agent that already runs, and that it must not start or end."""

    def __init__(self, agent: AgentProcess) -> None:
        super().__init__()
        self._agent = agent

    def make_url(self, path: str | URL) -> URL:
        return URL(self._agent.url).join(URL(path))

    async def start_server(self, *arguments: Any, **options: Any) -> None:
        pass

    async def close(self) -> None:
        pass

    async def _make_runner(self, **options: Any) -> web.BaseRunner:
        raise NotImplementedError


@dataclass
class Receiver:
    """An HTTP server for a plugin to call. It answers with each of `statuses`, then with 200."""

    url: str = ""
    statuses: list[int] = field(default_factory=list)
    received: list[Any] = field(default_factory=list)
    """The body of every request, refused ones too: parsed if it is JSON, else as bytes."""

    async def handle(self, request: web.Request) -> web.Response:
        is_json = request.content_type == "application/json"
        self.received.append(await request.json() if is_json else await request.read())
        return web.Response(status=self.statuses.pop(0) if self.statuses else 200)
