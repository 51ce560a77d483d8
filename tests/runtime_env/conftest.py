import asyncio
import collections
import hashlib
import os

import pytest
from aiohttp import web


@pytest.fixture(autouse=True)
def no_index_but_the_tests_own(monkeypatch):
    """Agents inherit this, so that no installer reads the machine's settings or asks its index."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("UV_OFFLINE", "1")


class WebServer:
    """Serves `files` on loopback. `faults` are played first, and nothing passes a closed `gate`."""

    def __init__(self):
        self.files = {}
        self.redirects = {}
        self.faults = []
        self.requests = []
        self.downloads = collections.Counter()
        self.gate = asyncio.Event()
        self.gate.set()

    def app(self):
        application = web.Application()
        application.router.add_get("/{name:.*}", self.answer)
        return application

    def add(self, name, content):
        self.files[name] = content
        return f"{self.url}/{name}"

    async def answer(self, request):
        self.requests.append(request)
        await self.gate.wait()
        name = request.path[1:]
        if name in self.redirects:
            return web.Response(status=302, headers={"Location": self.redirects[name]})
        fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, int) or name not in self.files:
            return web.Response(status=fault or 404)
        content = self.files[name]
        headers = {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
        if fault == "cut":
            reply = web.StreamResponse(headers={"Content-Length": str(len(content))})
            await reply.prepare(request)
            await reply.write(content[:10])
            request.transport.abort()
            return reply
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304)
        self.downloads[name] += 1
        kind = "text/html" if name.endswith("/") else "application/octet-stream"
        return web.Response(body=content, headers=headers, content_type=kind)


@pytest.fixture
async def server(aiohttp_server):
    server = WebServer()
    server.url = f"http://127.0.0.1:{(await aiohttp_server(server.app())).port}"
    yield server
    server.gate.set()
