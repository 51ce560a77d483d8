"""Gathering what the agent, Ray and the job's nodes know of a job."""

import asyncio
from dataclasses import dataclass, field

from remora.api import Agent, Job, JobDetails, Jobs, RayCluster, RayClusters, now_ms
from remora.api.provisional import JobProcess, home_cluster
from remora_plugins.inspect.best_effort import BestEffortReader
from remora_plugins.inspect.job_processes import find_processes
from remora_plugins.inspect.last_output import last_output
from remora_plugins.inspect.ray_facts import RayFacts, read_job, read_reserving, read_surroundings
from remora_plugins.inspect.settings import InspectSettings


@dataclass(kw_only=True)
class Facts:
    id: str
    job: JobDetails
    node: str | None
    """Where a submission runs."""
    began: int
    """When the current attempt started."""
    stalled_after_ms: float
    missing: list[str]
    only_processes: bool
    ray: RayFacts = field(default_factory=RayFacts)
    time: int = field(default_factory=now_ms)
    processes: list[JobProcess] = field(default_factory=list)
    last_output: int | None = None


async def gather_facts(
    agent: Agent, job: Job | JobDetails, missing: list[str], *, only_processes: bool
) -> Facts:
    submission = job if isinstance(job, Job) else None
    details = JobDetails.of_job(job) if isinstance(job, Job) else job
    starts = [attempt.start_time for attempt in submission.attempts] if submission else []
    facts = Facts(
        id=details.submission_id or details.job_id or "",
        job=details,
        node=submission.node if submission else None,
        began=max(filter(None, [details.start_time, *starts]), default=0),
        stalled_after_ms=agent.settings(InspectSettings).stalled_after * 1000,
        missing=missing,
        only_processes=only_processes,
    )
    reader, tree = BestEffortReader(missing), None
    if submission and submission.owner == agent.id:
        log = agent.require(Jobs).log_path(submission)
        facts.last_output = await asyncio.to_thread(last_output, log)
        tree = agent.trees.find(submission.attempt_key)
    if cluster := _cluster_of(agent, job, facts.ray, reader):
        await read_job(cluster, job, facts.ray, reader)
    facts.time = now_ms()
    async with asyncio.TaskGroup() as group:
        if cluster and facts.ray.living and not only_processes:
            group.create_task(read_surroundings(cluster, facts.ray, reader))
            reserving = read_reserving(agent.require(Jobs), facts.ray)
            group.create_task(reader.ask("which jobs have reservations", reserving))
        facts.processes = await find_processes(agent, cluster, facts.ray, tree, reader)
    return facts


def _cluster_of(
    agent: Agent, job: Job | JobDetails, ray: RayFacts, reader: BestEffortReader
) -> RayCluster | None:
    if isinstance(job, JobDetails):
        return home_cluster(agent)
    if job.ray_address is None or not job.attempts:
        return None
    clusters = agent.find(RayClusters)
    if clusters and job.owner == agent.id:
        return clusters.at(job.ray_address)
    # Another agent's address for a cluster may be on its own loopback.
    if not job.private_cluster and (home := home_cluster(agent)):
        return home
    ray.complete = False
    reader.note("This agent does not reach the job's Ray cluster.")
    return None
