"""Reading submissions from each place that has them, in memory that does not grow with history."""

import contextlib
from collections import Counter
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from remora.api import (
    Agent,
    Cluster,
    Job,
    JobDetails,
    JobQuery,
    Jobs,
    JobStatus,
    RayCluster,
    Submission,
    redact_runtime_env,
)
from remora.api.provisional import LatestRecords
from remora_plugins.snapshot.settings import SnapshotSettings

_UNFINISHED = (JobStatus.PENDING, JobStatus.RUNNING)
_PAGE = 1000


class Shortlist:
    """Keeps the submissions that come first, however many it is offered."""

    def __init__(self, agent: Agent) -> None:
        # One more than is shown, so that the list is seen to be cut.
        self.size = agent.settings(SnapshotSettings).max_items + 1
        self.counts = Counter(dict.fromkeys(JobStatus, 0))
        self.silent: dict[str, str] = {}
        """The nodes whose jobs are only as last known, and why."""
        self._kept = LatestRecords[Submission]()

    def offer(self, submissions: Iterable[Submission]) -> None:
        self._kept.add(submissions)
        if len(self._kept.records()) > 2 * self.size:
            self._kept = LatestRecords(self.ranked())

    def absorb(self, other: "Shortlist") -> None:
        self.counts.update(other.counts)
        self.offer(other._kept.records())

    def ranked(self) -> list[Submission]:
        return sorted(self._kept.records(), key=_rank, reverse=True)[: self.size]


async def of_this_agent(agent: Agent) -> Shortlist:
    jobs, found = agent.require(Jobs), Shortlist(agent)
    found.counts.update(jobs.counts())
    # The unfinished are asked for by name, because a long job may be older than all that fit.
    for statuses in (_UNFINISHED, ()):
        query = JobQuery(status=statuses, limit=min(_PAGE, found.size))
        for _ in range(0, found.size, query.limit):
            page = await jobs.local_page(query)
            found.offer(map(_view_of_job, page))
            if len(page) < query.limit:
                break
            query = replace(query, cursor=query.cursor_after(page[-1]))
    return found


async def of_peers(agent: Agent) -> Shortlist:
    found = Shortlist(agent)
    if agent.store.shared:
        async with contextlib.aclosing(agent.require(Cluster).jobs()) as batches:
            async for batch in batches:
                found.counts.update(job.status for job in batch)
                found.offer(map(_view_of_job, batch))
    return found


async def of_dashboard(agent: Agent, home: RayCluster) -> Shortlist:
    found, records = Shortlist(agent), await home.dashboard_jobs()
    jobs = [_view_of_dashboard_job(id, job) for id, job in records.items() if job]
    found.counts.update(job.status for job in jobs)
    found.offer(jobs)
    return found


def _rank(job: Submission) -> tuple[bool, int, str]:
    return job.status in _UNFINISHED, job.start_time or 0, job.uid or job.id


def _view_of_job(job: Job) -> Submission:
    return replace(
        msgspec.convert(job, Submission, from_attributes=True),
        runtime_env=redact_runtime_env(job.runtime_env),
        driver_ids=tuple(driver.id for driver in job.drivers),
    )


def _view_of_dashboard_job(id: str, job: JobDetails) -> Submission:
    fields = msgspec.structs.asdict(job.redacted()) | {"id": id, "exit_code": job.driver_exit_code}
    return msgspec.convert(fields, Submission)
