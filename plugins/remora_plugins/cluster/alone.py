"""The `Cluster` service on a store that nobody shares. It sends and publishes nothing."""

import contextlib
from collections.abc import AsyncGenerator, Sequence

from aiohttp import web

from remora.api import Agent, Hold, Job, JobQuery, Node, Unavailable
from remora_plugins.cluster.report import OwnNode

_NO_PEERS = "This agent runs alone, so there is no other to ask."


class Alone:
    def __init__(self, agent: Agent) -> None:
        self._own = OwnNode(agent)

    async def nodes(self) -> list[Node]:
        return [await self._own.refresh()]

    async def answers(self, agent_id: str) -> bool:
        return False

    def claim(self, job: Job) -> contextlib.AbstractAsyncContextManager[None]:
        return contextlib.nullcontext()

    async def find(self, id: str) -> Job | None:
        return None

    async def jobs(self) -> AsyncGenerator[list[Job]]:
        yield []

    async def page(self, query: JobQuery) -> list[Job]:
        return []

    async def forward(self, request: web.Request, agent_id: str) -> web.StreamResponse:
        raise Unavailable(_NO_PEERS)

    async def forward_job(self, request: web.Request, job: Job) -> web.StreamResponse:
        raise Unavailable(_NO_PEERS)

    async def relay_log(self, job: Job, socket: web.WebSocketResponse) -> None:
        raise Unavailable(_NO_PEERS)

    async def hand_over(self, job: Job, holds: Sequence[Hold]) -> bool:
        # An offer from our time in a cluster may have been taken, and must not run twice.
        raise Unavailable(_NO_PEERS)
