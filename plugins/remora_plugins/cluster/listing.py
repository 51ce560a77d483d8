"""Listing other agents' jobs: from each owner that answers, and else from the store's copies."""

import contextlib
from collections.abc import AsyncGenerator

from msgspec.structs import replace

from remora.api import Agent, Job, JobQuery, Jobs, Node, Unavailable, now_ms
from remora.api.provisional import LatestRecords
from remora_plugins.cluster import records
from remora_plugins.cluster.claims import Claims
from remora_plugins.cluster.membership import PEERS_AT_ONCE, Membership, as_last_known, unreachable
from remora_plugins.cluster.peers import Peers, Unreachable, each
from remora_plugins.cluster.settings import ClusterSettings

_BATCH = 200
_PURGES_AT_ONCE = 4


class Listing:
    def __init__(self, agent: Agent, membership: Membership, peers: Peers, claims: Claims) -> None:
        self._agent = agent
        self._membership = membership
        self._peers = peers
        self._claims = claims
        self._keep_dead_ms = agent.settings(ClusterSettings).keep_dead_for * 1000
        self._purging: set[str] = set()

    async def all_jobs(self) -> AsyncGenerator[list[Job]]:
        # An offered job is listed last, once it is known whether its new owner has it.
        offered = LatestRecords[Job]()
        for node in await self._owners():
            async with contextlib.aclosing(self._jobs_of(node, JobQuery(limit=_BATCH))) as batches:
                async for batch in batches:
                    offered.add(job for job in batch if job.handing_to)
                    offered.add((job for job in batch if job.handed_from), listed=True)
                    yield [j for j in batch if not (j.handing_to or self._is_listed_here(j))]
        yield [job for job in offered.records() if not self._is_listed_here(job)]

    async def page(self, query: JobQuery) -> list[Job]:
        newest: list[Job] = []

        async def merge_from(node: Node) -> None:
            nonlocal newest
            # Once the page is full, the remaining agents need send only what would enter it.
            since = newest[-1].start_time if len(newest) == query.limit else query.since
            narrowed, seen = replace(query, since=since, limit=min(query.limit, _BATCH)), 0
            async with contextlib.aclosing(self._jobs_of(node, narrowed)) as batches:
                async for batch in batches:
                    newest = query.first_page(newest + batch)
                    if (seen := seen + len(batch)) >= query.limit:
                        return

        await each(merge_from, await self._owners(query.node), PEERS_AT_ONCE // 4)
        return newest

    async def _owners(self, name: str | None = None) -> list[Node]:
        named = [node for node in await self._membership.others() if name in (None, node.name)]
        # All are called at once, so that the silent ones cost one time limit between them.
        owners = await self._membership.probe(named, trust_heartbeats=False)
        expired = {node.id for node in owners if self._has_expired(node)}
        for agent_id in expired - self._purging:
            self._purging.add(agent_id)
            self._agent.spawn(self._purge(agent_id))
        return [node for node in owners if node.id not in expired]

    async def _jobs_of(self, node: Node, query: JobQuery) -> AsyncGenerator[list[Job]]:
        while node.state == "alive":
            try:
                batch: list[Job] = await self._peers.call(
                    node, "POST", "page", body=query, reply=list[Job], wait=self._peers.long_wait
                )
            except Unreachable as error:
                node = unreachable(node, error)
                break
            yield batch
            if len(batch) < query.limit:
                return
            query = replace(query, cursor=query.cursor_after(batch[-1]))
        async with contextlib.aclosing(self._copies(node.id, query)) as batches:
            async for copies in batches:
                shown = (as_last_known(copy, node) for copy in copies)
                yield [job for job in shown if query.matches(job)]

    async def _copies(self, agent_id: str, query: JobQuery) -> AsyncGenerator[list[Job]]:
        lowest = (query.since or 0, "")
        highest = min(
            query.below or (2**62, ""), (2**62 if query.until is None else query.until, "")
        )
        keys = await self._agent.store.keys(records.copies_prefix(agent_id))
        keys = sorted((k for k in keys if lowest <= records.position_of(k) < highest), reverse=True)
        for start in range(0, len(keys), _BATCH):
            batch = keys[start : start + _BATCH]
            found = await self._agent.store.get_many(batch)
            yield [copy for key in batch if (copy := records.read(found, key, Job))]

    def _is_listed_here(self, job: Job) -> bool:
        if self._agent.id not in (job.handing_to, job.handed_from):
            return False
        local = self._agent.require(Jobs).by_uid(job.uid)
        return local is not None and local.owner == self._agent.id

    def _has_expired(self, node: Node) -> bool:
        return node.state == "dead" and 0 < self._keep_dead_ms < now_ms() - node.heartbeat_time

    async def _purge(self, agent_id: str) -> None:
        """Nobody else applies retention to a dead agent's jobs."""
        try:
            async with contextlib.aclosing(self._copies(agent_id, JobQuery())) as batches:
                async for copies in batches:
                    await each(self._claims.delete_for_dead_owner, copies, _PURGES_AT_ONCE)
            for key in (
                records.cursor_key,
                records.agent_key,
                records.forgotten_key,
                records.dead_key,
            ):
                await self._agent.store.delete(key(agent_id))
        except Unavailable:
            pass  # The next list starts it again.
        finally:
            self._purging.discard(agent_id)
