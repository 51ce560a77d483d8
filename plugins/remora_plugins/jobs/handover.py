"""Giving a job to the agent whose node Ray has picked for it."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from remora.api import Agent, Cluster, Job, Unavailable
from remora_plugins.jobs.record import LiveRecord

_RETRY_SECONDS = 1.0


async def hand_over(agent: Agent, record: LiveRecord, explain: Callable[[str], None]) -> None:
    """Offer the job until the agent in `handing_to` takes it, refuses it or is declared dead.

    Silence is no refusal: the peer may have taken the job, and it must not run twice.
    """
    while record.job.handing_to and not record.closed:
        offered = record.job
        holds = [h for h in agent.holds.held(owner=offered.attempt_key) if h.plugin != agent.plugin]
        try:
            taken = await agent.require(Cluster).hand_over(offered, holds)
        except Unavailable as error:
            explain(f"Waiting to hand the job to the node that Ray picked: {error}")
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        if taken:
            await record.insist(_pointer_if_still(offered), moved=holds)
        else:
            await record.insist(lambda job: replace(job, handing_to=None))
            await asyncio.sleep(_RETRY_SECONDS)


def _pointer_if_still(offered: Job) -> Callable[[Job], Job]:
    """A stop that came in meanwhile must reach the new owner, so then the job is offered again."""

    def edit(job: Job) -> Job:
        assert job.handing_to
        if job.stop_requested != offered.stop_requested:
            return job
        return replace(job, owner=job.handing_to, handing_to=None, handed_from=job.owner)

    return edit
