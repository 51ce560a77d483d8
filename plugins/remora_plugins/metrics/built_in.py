"""The metrics of the agent itself and of its jobs."""

from collections import Counter
from collections.abc import Iterator

from remora.api import Agent, Jobs, JobStatus, Metric


class Transitions(Counter[JobStatus]):
    """How often a job has reached each status since the agent started."""


def agent_metrics(agent: Agent) -> Iterator[Metric]:
    status = agent.status()
    identity = {"version": status.version, "node": status.node_name, "store": status.store.kind}
    yield Metric("remora_agent_info", 1, "This agent's release, name and store.", labels=identity)
    yield Metric("remora_store_up", not status.store.problem, "Whether the store last answered.")
    yield Metric("remora_journal_up", not status.journal_problem, "Whether the journal is written.")
    for plugin in status.plugins:
        labels = {"plugin": plugin.name}
        if plugin.state != "disabled":
            running = plugin.state == "running"
            yield Metric("remora_plugin_up", running, "Whether a plugin runs.", labels=labels)
        if plugin.last_error_time:
            yield Metric(
                "remora_plugin_last_error_timestamp_seconds",
                plugin.last_error_time / 1000,
                "When a plugin last had an error.",
                labels=labels,
            )


def job_metrics(agent: Agent) -> Iterator[Metric]:
    jobs = agent.find(Jobs)
    if jobs is None:
        return
    counts, transitions, drain = jobs.counts(), agent.require(Transitions), jobs.drain_state()
    for status in JobStatus:
        labels = {"status": status.value}
        yield Metric("remora_jobs", counts[status], "This node's jobs on record.", labels=labels)
        yield Metric(
            "remora_job_transitions_total",
            transitions[status],
            "How often a job on this node has reached a status.",
            kind="counter",
            labels=labels,
        )
    yield Metric("remora_jobs_queued", drain.queued, "Jobs that wait for a slot or for resources.")
    yield Metric("remora_draining", drain.draining, "Whether this node refuses new jobs.")
