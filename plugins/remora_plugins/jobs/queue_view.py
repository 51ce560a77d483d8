"""This node's queue, as its readers see it."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable

from remora.api.provisional import LocalQueue, QueueEntry, WaitCause
from remora_plugins.jobs.queue import Queue
from remora_plugins.jobs.run import Run

_BEFORE_THE_QUEUE = ("plugin", "retry")


def read_queue(queue: Queue, runs: Iterable[Run], limit: int) -> LocalQueue:
    running: list[Run] = []
    waiting: list[tuple[Run, WaitCause]] = []
    held: dict[str, float] = defaultdict(float)
    for run in (run for run in runs if not run.job.status.final):
        if cause := run.wait_cause():
            waiting.append((run, cause))
            continue
        running.append(run)
        for name, amount in run.job.resources.amounts.items() if run.job.resources else ():
            held[name] += amount

    first = heapq.nsmallest(limit, waiting, lambda w: (w[1] in _BEFORE_THE_QUEUE, w[0].rank))
    return LocalQueue(
        max_running=queue.limit,
        draining=queue.draining,
        running=[
            QueueEntry(job=run.view(), rank=run.rank, since=run.admitted_at)
            for run in heapq.nsmallest(limit, running, lambda run: run.admitted_at)
        ],
        waiting=[
            QueueEntry(job=run.view(), rank=run.rank, since=_began_to_wait(run), cause=cause)
            for run, cause in first
        ],
        running_count=len(running),
        waiting_counts=Counter(cause for _, cause in waiting),
        held={name: round(amount, 4) for name, amount in held.items()},
    )


def _began_to_wait(run: Run) -> int:
    job = run.job
    return (job.attempts[-1].end_time if job.attempts else None) or job.start_time
