"""What agents ask each other about their queues and their reservations."""

from aiohttp import web

from remora.api import Agent, Conflict, Routes, read_body
from remora_plugins.resources.exchange import NodeQueue
from remora_plugins.resources.service import AllReservations

table = Routes()

_LARGEST_QUEUE_BYTES = 16 * 1024 * 1024


@table.post("/remora/v1/peers/{agent}/turns", body=NodeQueue, reply=NodeQueue)
async def peer_turns(agent: Agent, request: web.Request) -> NodeQueue:
    """Between agents: the caller's room and first waiting jobs, for this one's."""
    exchange = _addressed(agent, request).shared.exchange
    return exchange.answer(await read_body(request, NodeQueue, _LARGEST_QUEUE_BYTES))


@table.post("/remora/v1/peers/{agent}/reservations", reply=list[str])
async def peer_reservations(agent: Agent, request: web.Request) -> list[str]:
    """Between agents: the names of the placement groups that this one has."""
    ray = _addressed(agent, request).ray
    return sorted(ray.sweeper.own_names()) if ray else []


def _addressed(agent: Agent, request: web.Request) -> AllReservations:
    if request.match_info["agent"] != agent.id:
        raise Conflict("The agent that this request names does not answer here.")
    return agent.require(AllReservations)
