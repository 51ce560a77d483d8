"""Answering the UI's routes from Ray's tables and the nodes' readings."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from remora.api import Agent, RayNode, RemoraError, redact_urls
from remora.api.provisional import Filter, RayActorDetails, RayEvents, require_home
from remora_plugins.dashboard import rows
from remora_plugins.dashboard.cache import Cache
from remora_plugins.dashboard.envelope import Json, camel_cased, success
from remora_plugins.dashboard.readings import Readings
from remora_plugins.dashboard.usage import status_text, usage_lines

_FRESH_SECONDS = 2
_NAMED_NODES = 5
_AUTOSCALER_KEYS = ("__autoscaling_status", "__autoscaling_status_legacy", "__autoscaling_error")


class Views:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._home = require_home(agent)
        self._cache = Cache(_FRESH_SECONDS)
        self.readings = Readings(agent, self._home, self._cache)

    async def nodes(self) -> Json:
        nodes = await self._cache.get("nodes", self._home.nodes)
        setups = await self._cache.get("setups", self._home.state.node_setups)
        readings = await self.readings.of(nodes)
        return success(
            _problems(nodes, readings),
            summary=[rows.of_node(node, setups.get(node.id), readings[node.id]) for node in nodes],
            nodeLogicalResources=await self._usage_by_node(),
        )

    async def node(self, id: str, *, redact: bool) -> Json:
        nodes = [node for node in await self._cache.get("nodes", self._home.nodes) if node.id == id]
        if not nodes:
            return success(f"Ray has no node {id[:100]!r}.", detail=None)
        setups = await self._cache.get("setups", self._home.state.node_setups)
        actors = await self._cache.get("actors", self._home.state.actors)
        readings = await self.readings.of(nodes)
        here = [each for each in actors.rows if each.actor.node_id == id]
        detail = rows.of_node(nodes[0], setups.get(id), readings[id]) | {
            "workers": readings[id].workers,
            "actors": await asyncio.to_thread(_actor_rows, here, readings, redact),
        }
        # The page goes on showing its last message until it gets another.
        return success(_problems(nodes, readings) or "The node has answered.", detail=detail)

    async def actors(self, ids: list[str] | None, *, redact: bool) -> dict[str, Json | None]:
        """Return actors by id. An id that Ray does not know has None."""
        found: dict[str, Json | None] = dict.fromkeys(ids or ())
        if ids and len(ids) == 1:
            listing = await self._home.state.actors(Filter("actor_id", ids[0]))
        else:
            listing = await self._cache.get("actors", self._home.state.actors)
        actors = [each for each in listing.rows if ids is None or each.actor.id in found]
        hosts = {each.actor.node_id for each in actors if each.actor.state == "ALIVE"}
        nodes = await self._cache.get("nodes", self._home.nodes)
        readings = await self.readings.of(node for node in nodes if node.id in hosts)
        return found | await asyncio.to_thread(_actor_rows, actors, readings, redact)

    async def events(self, job_id: str | None, *, redact: bool) -> Json:
        listing = await self._cache.get("events", self._agent.require(RayEvents).recent)

        def by_job() -> defaultdict[str, list[Json]]:
            events = defaultdict(list)
            for event in listing.rows:
                owner = str(event.custom_fields.get("job_id") or "global")
                events[owner].append(rows.of_event(event, redact=redact))
            return events

        events, missing = await asyncio.to_thread(by_job), " ".join(listing.missing)
        if job_id:
            return success(missing, jobId=job_id, events=events[job_id])
        return success(missing, events=events)

    async def status_text(self) -> Json:
        usage = await self._cache.get("usage", self._home.state.usage)
        return success(clusterStatus=status_text(usage))

    async def autoscaler_report(self, *, redact: bool) -> Json:
        stored = [await self._home.kv_get("", key) or b"" for key in _AUTOSCALER_KEYS]
        report, text, error = (value.decode(errors="replace") for value in stored)
        return success(
            autoscalingStatus=text or None,
            autoscalingError=(redact_urls(error) if redact else error) or None,
            clusterStatus=camel_cased(msgspec.json.decode(report or "null")),
        )

    async def _usage_by_node(self) -> dict[str, str]:
        try:
            usage = await self._cache.get("usage", self._home.state.usage)
        except RemoraError:
            return {}  # It fills one column, which is not worth the whole page.
        living = (node for node in usage.nodes if node.status != "DEAD")
        return {node.node_id: "\n".join(usage_lines([node])) for node in living}


def _actor_rows(
    actors: Iterable[RayActorDetails], readings: dict[str, rows.Reading], redact: bool
) -> dict[str, Json]:
    unread = rows.Reading()
    return {
        each.actor.id: rows.of_actor(
            each, readings.get(each.actor.node_id or "", unread), redact=redact
        )
        for each in actors
    }


def _problems(nodes: Iterable[RayNode], readings: dict[str, rows.Reading]) -> str:
    problems = [
        f"The node {node.name} lacks some figures: {problem}."
        for node in nodes
        if (problem := readings[node.id].problem)
    ]
    more = len(problems) - _NAMED_NODES
    return " ".join([*problems[:_NAMED_NODES], *([f"So do {more} more."] if more > 0 else [])])
