"""RayJobs as clients see them, under KubeRay's names."""

import time
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from remora.api import Agent, Jobs, JobStatus
from remora_plugins.rayjob.records import Phase, Reason, Record
from remora_plugins.rayjob.spec import Camel


class Status(Camel, frozen=True):
    job_id: str | None
    job_status: JobStatus | None
    job_deployment_status: Phase
    reason: Reason | None
    message: str
    ray_cluster_name: str | None
    ray_cluster_address: str | None
    """The GCS of the private cluster, while there is one."""
    dashboard_url: str = msgspec.field(name="dashboardURL")
    start_time: str | None
    end_time: str | None
    succeeded: int
    failed: int
    job_ids: tuple[str, ...]
    """Every job that was submitted for it, oldest first."""


class Metadata(Camel, frozen=True):
    name: str
    uid: str
    creation_timestamp: str
    labels: dict[str, str]
    deleting: bool


class RayJob(Camel, frozen=True):
    metadata: Metadata
    spec: dict[str, Any]
    """What Remora made of the manifest. The values of variables are hidden, unless asked for."""
    status: Status


class Summary(Camel, frozen=True):
    name: str
    status: Status


class Page(msgspec.Struct, frozen=True):
    items: list[RayJob]
    next_cursor: str | None


class Outcome(msgspec.Struct, frozen=True):
    name: str
    result: Literal["created", "configured", "unchanged"]
    kind: Literal["RayJob", "RayCronJob"] = "RayJob"


class Applied(msgspec.Struct, frozen=True):
    items: list[Outcome]
    notice: str | None
    """Lists what only Kubernetes can honour."""


class Deleted(msgspec.Struct, frozen=True):
    deleted: bool
    """False if it is still on its way out."""


def view_of(agent: Agent, record: Record, *, reveal: bool = False) -> RayJob:
    manifest = record.manifest
    lifecycle = replace(manifest.lifecycle, suspend=record.suspend)
    return RayJob(
        metadata=Metadata(
            name=record.name,
            uid=record.uid,
            creation_timestamp=_rfc_3339(record.created),
            labels=manifest.labels,
            deleting=record.deleting,
        ),
        spec=manifest.work.shown(reveal=reveal) | msgspec.to_builtins(lifecycle),
        status=status_of(agent, record),
    )


def status_of(agent: Agent, record: Record) -> Status:
    run, jobs = record.run, agent.find(Jobs)
    job = jobs.get(run.job_id) if jobs and run and record.phase is Phase.RUNNING else None
    # The record follows a job's end within moments, and both statuses should change together.
    live = job if job and not job.status.final else None
    return Status(
        job_id=run.job_id if run else None,
        job_status=live.status if live else run.job_status if run else None,
        job_deployment_status=record.phase,
        reason=record.reason,
        message=live.message if live else record.message,
        ray_cluster_name=run.cluster.name
        if run and run.cluster
        else record.manifest.work.cluster_name,
        ray_cluster_address=record.cluster.address if record.cluster else None,
        dashboard_url=agent.url,
        start_time=_rfc_3339(record.start_time) if record.start_time else None,
        end_time=_rfc_3339(record.end_time) if record.end_time else None,
        succeeded=int(bool(run and run.job_status is JobStatus.SUCCEEDED)),
        failed=record.failed,
        job_ids=record.job_ids,
    )


def _rfc_3339(milliseconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(milliseconds / 1000))
