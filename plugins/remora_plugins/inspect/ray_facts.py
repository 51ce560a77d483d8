"""What Ray knows of a job, and of the cluster around it."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from remora.api import (
    Job,
    JobDetails,
    JobQuery,
    Jobs,
    JobStatus,
    RayActor,
    RayCluster,
    RayDriver,
    RayNode,
    RayPlacementGroup,
    RemoraError,
    Unavailable,
)
from remora.api.provisional import (
    JOB_UID_KEY,
    Filter,
    RayActorDetails,
    RayGroupDetails,
    RayLiveWorker,
    RayNodeStats,
    RayObject,
    RayRuntimeEnv,
    RayUsage,
    RayWorker,
)
from remora_plugins.inspect.best_effort import BestEffortReader
from remora_plugins.inspect.tasks import Task, Tasks, count_by_name, decode, read_tasks

_MOST_DRIVERS = 8
_MOST_OTHER_TASKS = 2000
_TASKS_SECONDS = 15
_FULL = 0.9


@dataclass
class RayFacts:
    drivers: list[RayDriver] = field(default_factory=list)
    nodes: dict[str, RayNode] = field(default_factory=dict)
    """The living ones."""
    dead_nodes: dict[str, RayNode] = field(default_factory=dict)
    silent_agents: set[str] = field(default_factory=set)
    """The nodes that have an agent, which has not answered."""
    tasks: Tasks = field(default_factory=Tasks)
    actors: list[RayActorDetails] = field(default_factory=list)
    groups: list[RayGroupDetails] = field(default_factory=list)
    """Those of every job."""
    workers: dict[str, RayWorker] | None = None
    """The living ones of every job; None unless all are known."""
    gcs_problem: str | None = None
    """A sentence, if the GCS is silent or fails."""
    complete: bool = True
    """Whether all that the job has asked of Ray is known."""

    usage: RayUsage | None = None
    stats: dict[str, RayNodeStats] = field(default_factory=dict)
    objects: list[RayObject] | None = None
    installing: list[RayRuntimeEnv] = field(default_factory=list)
    """What Ray's own agents are setting up, for any job."""
    other_actors: list[RayActor] = field(default_factory=list)
    other_tasks: list[Task] = field(default_factory=list)
    other_jobs: dict[str, str] = field(default_factory=dict)
    """The submission id of each Ray job that has one."""
    reserving: list[Job] = field(default_factory=list)
    """The running jobs whose entrypoints have reserved something."""

    @property
    def living(self) -> list[str]:
        return [driver.id for driver in self.drivers if driver.alive]

    @cached_property
    def unfinished(self) -> list[Task]:
        """Ray goes on listing an ended driver's tasks as they were for a while."""
        living = self.living
        return [task for task in self.tasks.rows if not task.ended and task.job_id in living]

    @cached_property
    def running(self) -> list[Task]:
        """The oldest first."""
        return sorted((t for t in self.unfinished if t.running), key=lambda task: task.since or 0)

    @cached_property
    def parents(self) -> set[str]:
        """The tasks that have unfinished tasks of their own, and presumably wait for them."""
        return {task.parent_id for task in self.unfinished}

    @cached_property
    def last_progress(self) -> int | None:
        moved = (task for task in self.tasks.rows if task.running or task.state == "FINISHED")
        return max((task.since for task in moved if task.since), default=None)

    @property
    def sees_running(self) -> bool:
        """Whether a task or an actor call that is not in `running` is known not to run."""
        return not (self.tasks.uncounted or "RUNNING" in (state for _, state in self.tasks.unread))

    @cached_property
    def busy_workers(self) -> list[RayLiveWorker]:
        """They know of their tasks even if Ray's records of tasks are off, or have lost some."""
        living = self.living
        workers = (w for stats in self.stats.values() for w in stats.workers if w.job_id in living)
        return [worker for worker in workers if worker.pending_tasks or worker.running_tasks]

    @property
    def full_stores(self) -> dict[str, RayNodeStats]:
        """A store that is filled with mere copies is not full, because Ray evicts those."""
        return {
            id: stats
            for id, stats in self.stats.items()
            if stats.pulls_queued
            or stats.fallback_bytes
            or stats.primary_bytes > _FULL * stats.store_size_bytes
        }

    def node_name(self, id: str | None) -> str | None:
        node = self.nodes.get(id or "") or self.dead_nodes.get(id or "")
        return node.name or node.ip if node else id and id[:8]


async def read_job(
    cluster: RayCluster, job: Job | JobDetails, ray: RayFacts, reader: BestEffortReader
) -> None:
    problem: str | None = f"The GCS at {cluster.address} does not answer in time."

    async def read_drivers() -> list[RayDriver]:
        nonlocal problem
        try:
            return await _drivers(cluster, job)
        except RemoraError as error:
            # Other errors, such as a refused token, are this agent's trouble and not the job's.
            problem = str(error) if error.code == Unavailable.code else None
            raise

    drivers = await reader.ask("what Ray knows", read_drivers())
    if drivers is None:
        ray.gcs_problem, ray.complete = problem, False
        return
    if len(drivers) > _MOST_DRIVERS:
        reader.note(f"Only {_MOST_DRIVERS} of the job's {len(drivers)} drivers were read.")
    newest = sorted(drivers, key=lambda driver: (driver.alive, driver.start_time), reverse=True)
    ray.drivers = [driver for driver in drivers if driver in newest[:_MOST_DRIVERS]]
    if not drivers:
        if isinstance(job, Job) and job.drivers:
            reader.note("The Ray cluster that the job ran on has been replaced.")
        return
    ids, state = [driver.id for driver in ray.drivers], cluster.state
    tasks, actors, nodes, groups, workers = await asyncio.gather(
        reader.ask("the job's tasks", read_tasks(cluster, ids), _TASKS_SECONDS),
        reader.ask("the job's actors", _actors(cluster, ids)),
        reader.ask("Ray's nodes", cluster.nodes()),
        reader.ask("Ray's placement groups", state.placement_groups()),
        reader.ask("Ray's workers", state.workers(alive=True)),
    )
    ray.tasks, ray.actors, ray.groups = tasks or Tasks(), actors or [], groups or []
    ray.nodes = {node.id: node for node in nodes or () if node.alive}
    ray.dead_nodes = {node.id: node for node in nodes or () if not node.alive}
    if workers and not workers.truncated:
        ray.workers = {worker.id: worker for worker in workers.rows}
        _place_retries(ray.tasks, workers.rows)
    all_living = len(ray.living) == sum(driver.alive for driver in drivers)
    ray.complete = all_living and None not in (tasks, actors, nodes, groups)
    # A finished task would be in no other list anyway.
    if unread := sum(n for (_, state), n in ray.tasks.unread.items() if state != "FINISHED"):
        reader.note(f"{unread:,} tasks were only counted, and are in no other list.")
    if uncounted := ray.tasks.uncounted + ray.tasks.dropped:
        reader.note(f"The counts lack {uncounted:,} tasks that Ray has forgotten or did not send.")


def _place_retries(tasks: Tasks, workers: list[RayWorker]) -> None:
    """Of a retry's place, Ray may record only the worker's process id."""
    times_used = Counter(worker.pid for worker in workers)
    by_pid = {worker.pid: worker for worker in workers if times_used[worker.pid] == 1}
    for position, task in enumerate(tasks.rows):
        if task.running and not task.worker_id and (worker := by_pid.get(task.pid or 0)):
            tasks.rows[position] = replace(task, worker_id=worker.id, node_id=worker.node_id)


async def read_surroundings(cluster: RayCluster, ray: RayFacts, reader: BestEffortReader) -> None:
    async def read_nodes() -> None:
        names = {id: ray.node_name(id) for id in ray.nodes}
        ray.stats = await reader.ask_nodes("the object store", names, cluster.state.node_stats)

    async def read_objects() -> None:
        if found := await reader.ask("the job's objects", cluster.state.objects()):
            living = ray.living
            ray.objects = [row for row in found.rows if row.job_id in living]
            reader.note(*found.missing)
            if found.truncated:
                reader.note(f"Ray left out {found.truncated:,} references to objects.")

    await asyncio.gather(
        reader.ask("the names of some tasks", count_by_name(cluster, ray.tasks)),
        read_objects(),
        read_nodes(),
        reader.ask("what holds the cluster's resources", _read_other_jobs(cluster, ray)),
        reader.ask("Ray's runtime environments", _read_installs(cluster, ray)),
    )


async def read_reserving(jobs: Jobs, ray: RayFacts) -> None:
    if _anything_waits(ray) and any(map(is_reservation, (each.group for each in ray.groups))):
        page = await jobs.page(JobQuery(status=(JobStatus.RUNNING,), limit=1000))
        ray.reserving = [job for job in page.jobs if job.resources and not job.private_cluster]


def is_reservation(group: RayPlacementGroup) -> bool:
    return group.name.startswith("remora/") and group.state == "CREATED"


def _anything_waits(ray: RayFacts) -> bool:
    return (
        len(ray.unfinished) > len(ray.running)
        or any(each.actor.state not in ("ALIVE", "DEAD") for each in ray.actors)
        or any(each.group.state not in ("CREATED", "REMOVED") for each in ray.groups)
    )


async def _read_other_jobs(cluster: RayCluster, ray: RayFacts) -> None:
    if not _anything_waits(ray):
        return
    own, state = ray.living, cluster.state
    ray.usage = await state.usage()
    alive = await state.actors(Filter("state", "ALIVE"))
    ray.other_actors = [each.actor for each in alive.rows if each.actor.job_id not in own]
    running = await state.tasks(Filter("state", "RUNNING"), limit=_MOST_OTHER_TASKS)
    ray.other_tasks = await decode(row for row in running.rows if row.job_id not in own)
    for driver in await cluster.drivers():
        if submission_id := driver.metadata.get("job_submission_id"):
            ray.other_jobs[driver.id] = submission_id


async def _read_installs(cluster: RayCluster, ray: RayFacts) -> None:
    if _anything_waits(ray):
        found = await cluster.state.runtime_envs()
        ray.installing = [env for env in found.rows if env.success is None and env.references]


async def _drivers(cluster: RayCluster, job: Job | JobDetails) -> list[RayDriver]:
    """A submission id can be used again, so only a submission's uid tells its drivers."""
    id, uid = (job.id, job.uid) if isinstance(job, Job) else (job.submission_id or job.job_id, None)
    return [d for d in await cluster.drivers(id) if d.metadata.get(JOB_UID_KEY) == uid]


async def _actors(cluster: RayCluster, job_ids: list[str]) -> list[RayActorDetails]:
    found = [await cluster.state.actors(Filter("job_id", id)) for id in job_ids]
    return [actor for listing in found for actor in listing.rows]
