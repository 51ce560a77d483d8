"""This node's queue for Prometheus: sums, because a series for each job would swamp it."""

import heapq
from collections.abc import Iterator
from typing import get_args

from remora.api import Agent, Jobs, Metric, now_ms
from remora.api.provisional import WaitCause

# Users may ask for resources of any name, and each is a series.
_MOST_RESOURCES = 100


def gauges(agent: Agent) -> Iterator[Metric]:
    jobs = agent.find(Jobs)
    if jobs is None:
        return
    queue, now = jobs.queue(0), now_ms()
    yield _gauge("slots", queue.max_running, "How many jobs may run here at once; 0 for any.")
    yield _gauge("running_jobs", queue.running_count, "Jobs that have a slot.")
    for cause in get_args(WaitCause):
        if cause != "unknown":
            count, since = queue.waiting_counts.get(cause, 0), queue.waiting_since.get(cause, now)
            yield _gauge("waiting_jobs", count, "Jobs that wait, by what for.", cause=cause)
            help = "How long the oldest of the jobs with this cause has waited."
            yield _gauge("longest_wait_seconds", max(now - since, 0) / 1000, help, cause=cause)
    for name, amounts, help in (
        ("held_resources", queue.held, "What the jobs that run have reserved."),
        ("wanted_resources", queue.wanted, "What the jobs that wait ask for."),
    ):
        for resource, amount in heapq.nsmallest(_MOST_RESOURCES, amounts.items()):
            yield _gauge(name, amount, help, resource=resource)


def _gauge(name: str, value: float, help: str, /, **labels: str) -> Metric:
    return Metric(f"remora_queue_{name}", value, help, labels=labels, replaceable=True)
