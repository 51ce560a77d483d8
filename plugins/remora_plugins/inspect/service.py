"""The `Inspector` service: choosing the agent that inspects a job."""

import asyncio
import contextlib
from urllib.parse import quote

from remora.api import (
    Agent,
    BadRequest,
    Cluster,
    Job,
    JobDetails,
    Jobs,
    Node,
    NotFound,
    RemoraError,
    Unavailable,
)
from remora.api.provisional import Inspection, home_cluster, on_first_use

_AT_ONCE = 2
_PEER_SECONDS = 26


class JobInspector:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        # Each inspection of a large job holds thousands of tasks.
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def inspect(
        self, id: str, *, only_processes: bool = False, forwarded: bool = False
    ) -> Inspection:
        from remora_plugins.inspect.facts import gather_facts
        from remora_plugins.inspect.report import report

        try:
            job, missing = await self._find(id), []
        except Unavailable as error:
            if not forwarded and (found := await self._ask_all_peers(id, only_processes)):
                return found
            advice = "A submission's own agent can still inspect it; name that with --address."
            raise Unavailable(f"{error} {advice}") from None
        if isinstance(job, Job) and job.owner != self._agent.id:
            problem = "It has just been handed over."
            try:
                if not forwarded:
                    # Only the owner sees the job's tree and its log, and reaches a private cluster.
                    owner = await self._agent.require(Cluster).node(job.owner)
                    return await self._ask(owner, job.id, only_processes)
            except RemoraError as error:
                old = "It is of an older release, or its plugin 'inspect' is off."
                problem = old if error.code == "no_route" else str(error)
            missing.append(
                f"The job's agent on {job.node!r} gave neither its processes nor the time of its "
                f"last output. {problem}"
            )
        async with self._turns:
            facts = await gather_facts(self._agent, job, missing, only_processes=only_processes)
            return await asyncio.to_thread(report, facts)

    async def check_process(self, pid: int) -> None:
        from remora_plugins.inspect.ownership import Ownership

        if not await on_first_use(self._agent, Ownership).owned(home_cluster(self._agent), [pid]):
            node = self._agent.node_name
            raise NotFound(f"Neither Ray nor a job has a process {pid} on the node {node!r}.")

    async def _find(self, id: str) -> Job | JobDetails:
        jobs = self._agent.require(Jobs)
        try:
            job = await jobs.resolve(id)
        except BadRequest:  # A plain driver, or a job of Ray's own dashboard.
            return await jobs.details(id)
        return await jobs.refreshed(job) if job.owner == self._agent.id else job

    async def _ask_all_peers(self, id: str, only_processes: bool) -> Inspection | None:
        """While the store is down, only a job's owner knows that it has the job."""

        async def ask(peer: Node) -> Inspection | None:
            with contextlib.suppress(RemoraError):
                return await self._ask(peer, id, only_processes)
            return None

        cluster = self._agent.find(Cluster)
        answers = await asyncio.gather(*map(ask, cluster.last_seen() if cluster else []))
        return next(filter(None, answers), None)

    async def _ask(self, peer: Node, id: str, only_processes: bool) -> Inspection:
        path = f"/remora/v1/jobs/{quote(id, safe='')}/inspection"
        query = {"only_processes": int(only_processes), "forwarded": 1}
        cluster = self._agent.require(Cluster)
        found: Inspection = await cluster.get(peer, path, query, Inspection, wait=_PEER_SECONDS)
        return found
