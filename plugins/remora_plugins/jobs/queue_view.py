"""This node's queue, as its readers see it."""

import heapq
from collections import Counter
from collections.abc import Iterable

from remora.api import Agent
from remora.api.provisional import (
    BEFORE_THE_QUEUE,
    Arrays,
    LocalQueue,
    QueueEntry,
    WaitCause,
    total_amounts,
)
from remora_plugins.jobs.array_record import LiveArray
from remora_plugins.jobs.queue import Queue
from remora_plugins.jobs.run import Run


def read_queue(
    queue: Queue, runs: Iterable[Run], unmade: list[QueueEntry], limit: int
) -> LocalQueue:
    running: list[Run] = []
    waiting: list[tuple[Run, WaitCause]] = []
    since: dict[WaitCause, int] = {}
    for run in (run for run in runs if not run.job.status.final):
        if cause := run.wait_cause():
            waiting.append((run, cause))
            began = _began_to_wait(run)
            since[cause] = min(since.get(cause, began), began)
        else:
            running.append(run)
    counts = Counter(cause for _, cause in waiting)
    if unmade:
        counts["array"] = sum(entry.count for entry in unmade)
        since["array"] = min(entry.since for entry in unmade)

    # Chosen before they become entries, because a view costs far more than a comparison.
    first = heapq.nsmallest(limit, waiting, lambda w: (w[1] in BEFORE_THE_QUEUE, w[0].rank))
    entries = [
        QueueEntry(job=run.view(), rank=run.rank, since=_began_to_wait(run), cause=cause)
        for run, cause in first
    ]
    return LocalQueue(
        max_running=queue.limit,
        draining=queue.draining,
        running=[
            QueueEntry(job=run.view(), rank=run.rank, since=run.admitted_at)
            for run in heapq.nsmallest(limit, running, lambda run: run.admitted_at)
        ],
        waiting=sorted(entries + unmade, key=lambda e: (e.cause in BEFORE_THE_QUEUE, e.rank))[
            :limit
        ],
        running_count=len(running),
        waiting_counts=counts,
        waiting_since=since,
        held=total_amounts(run.job.resources for run in running),
        wanted=total_amounts(run.job.resources for run, _ in waiting),
    )


def unmade_elements(agent: Agent, arrays: Iterable[LiveArray]) -> list[QueueEntry]:
    service = agent.find(Arrays)
    return [
        QueueEntry.of_unmade(array.view(), count)
        for array in arrays
        if service and (count := service.count_unmade(array.job))
    ]


def _began_to_wait(run: Run) -> int:
    job = run.job
    return (job.attempts[-1].end_time if job.attempts else None) or job.start_time
