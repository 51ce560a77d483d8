"""The fixtures."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import pytest_asyncio

from remora.testing.process import AgentProcess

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
async def agent(start_agent: StartAgent) -> AgentProcess:
    """An agent on the embedded store, with every installed plugin."""
    return await start_agent()
