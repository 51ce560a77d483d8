"""Waiting for a job's predecessors. Each outcome is noted, because retention may drop its job."""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec

from remora.api import Agent, JobOutcome, JobRef, Jobs, JobStatus, NotFound, Unavailable
from remora_plugins.dependencies import reasons
from remora_plugins.dependencies.predecessors import Predecessor, Predecessors

MIGRATIONS = [
    """
    CREATE TABLE dependencies_outcomes (
        submission TEXT NOT NULL,
        predecessor TEXT NOT NULL,
        outcome BLOB NOT NULL,
        PRIMARY KEY (submission, predecessor)
    ) WITHOUT ROWID;
    """
]

_RETRY_SECONDS = 1.0


async def wait_for(
    agent: Agent, predecessors: Predecessors, explain: Callable[[str], None]
) -> None:
    """Raise `JobFailure` as soon as one that must succeed has not."""
    noted = _noted_outcomes(agent, predecessors.submission)
    unfinished = []
    for each in predecessors.jobs:
        if outcome := each.outcome or noted.get(each.job.uid):
            _check(each, outcome)
        else:
            unfinished.append(each)
    to_succeed = {each.job.id: None for each in unfinished if each.must_succeed}
    to_end = {each.job.id: None for each in unfinished if not each.must_succeed}

    async def wait(each: Predecessor) -> None:
        outcome = await _outcome_of(agent, each.job)
        # Not awaited, so that it can share a sync with the job's next write, which it precedes.
        agent.spawn(_note(agent, predecessors.submission, each.job, outcome))
        _check(each, outcome)
        del (to_succeed if each.must_succeed else to_end)[each.job.id]

    tasks = [asyncio.create_task(wait(each)) for each in unfinished]
    try:
        for next_to_end in asyncio.as_completed(tasks):
            if to_succeed or to_end:
                explain(reasons.waiting_for(to_succeed, to_end))
            await next_to_end
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def forget_outcomes(agent: Agent, submission: str) -> None:
    sql = "DELETE FROM dependencies_outcomes WHERE submission = ?"
    await agent.journal.write((sql, [submission]))


def _check(predecessor: Predecessor, outcome: JobOutcome) -> None:
    if predecessor.must_succeed and outcome.status is not JobStatus.SUCCEEDED:
        raise reasons.failure(predecessor.job.id, outcome)


async def _outcome_of(agent: Agent, job: JobRef) -> JobOutcome:
    try:
        outcome = await agent.require(Jobs).wait_any(job)
    except NotFound as error:
        outcome = JobOutcome(status=JobStatus.FAILED, message=str(error))
    return reasons.in_brief(job.id, outcome)


def _noted_outcomes(agent: Agent, submission: str) -> dict[str, JobOutcome]:
    sql = "SELECT predecessor, outcome FROM dependencies_outcomes WHERE submission = ?"
    rows = agent.journal.read(sql, submission)
    return {uid: msgspec.json.decode(outcome, type=JobOutcome) for uid, outcome in rows}


async def _note(agent: Agent, submission: str, job: JobRef, outcome: JobOutcome) -> None:
    row = [submission, job.uid, msgspec.json.encode(outcome)]
    while agent.holds.held(plugin=agent.plugin, owner=submission):
        with contextlib.suppress(Unavailable):
            await agent.journal.write(("REPLACE INTO dependencies_outcomes VALUES (?, ?, ?)", row))
            return
        await asyncio.sleep(_RETRY_SECONDS)
