"""The fixtures."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import TestClient

from remora.testing.process import AgentProcess
from remora.testing.servers import AgentServer, Receiver

StartAgent = Callable[..., Awaitable[AgentProcess]]


@pytest_asyncio.fixture
async def start_agent(tmp_path: Path) -> AsyncIterator[StartAgent]:
    """Return a function that starts an agent. It takes the arguments of `AgentProcess`.

    With `wait=False` it only launches the process, for tests of how start-up fails.
    """
    agents: list[AgentProcess] = []
    numbers = itertools.count(1)

    async def start(*flags: str, wait: bool = True, **options: Any) -> AgentProcess:
        agent = AgentProcess(tmp_path / f"agent{next(numbers)}", *flags, **options)
        agents.append(agent)
        if wait:
            await agent.start()
        else:
            agent.launch()
        return agent

    yield start
    for agent in agents:
        # pytest shows this only for a test that failed.
        print(f"--- {agent.directory.name} printed:\n{agent.output}")
    await asyncio.gather(*(agent.close() for agent in agents))


@pytest_asyncio.fixture
async def agent(start_agent: StartAgent, agent_options: dict[str, Any]) -> AgentProcess:
    """An agent on the embedded store, with every installed plugin."""
    return await start_agent(**agent_options)


@pytest.fixture
def agent_options() -> dict[str, Any]:
    """Override this to give `agent` the `plugins`, `config` or `env` of `AgentProcess`."""
    return {}


@pytest_asyncio.fixture
async def agent_client(agent: AgentProcess, aiohttp_client: Any) -> TestClient[Any, Any]:
    """pytest-aiohttp's client, which sends its requests to `agent` with the token."""
    client: TestClient[Any, Any] = await aiohttp_client(AgentServer(agent), headers=agent.auth)
    return client


@pytest_asyncio.fixture
async def receiver(aiohttp_server: Any) -> Receiver:
    """A server on loopback that records what a plugin sends to its `url`."""
    receiver = Receiver()
    application = web.Application()
    application.router.add_route("*", "/{path:.*}", receiver.handle)
    receiver.url = str((await aiohttp_server(application)).make_url("/"))
    return receiver
