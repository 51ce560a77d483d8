"""From one phase to the next. Each function returns the new record, and does nothing else."""

import secrets

from msgspec.structs import replace

from remora.api import Job, JobStatus, now_ms
from remora_plugins.rayjob.records import Phase, PrivateCluster, Reason, Record, Run


def begun(record: Record, cluster: PrivateCluster | None) -> Record:
    job_id = record.manifest.work.job_id
    if job_id is None:
        job_id = f"{record.name}-{secrets.token_hex(4)}"
    elif record.job_ids:
        # Ids are unique, and the earlier jobs keep their records and logs.
        job_id = f"{job_id}-{len(record.job_ids) + 1}"
    now = now_ms()
    return replace(
        record,
        phase=Phase.INITIALIZING,
        reason=None,
        message="The job has not been submitted yet.",
        start_time=now,
        run=Run(job_id=job_id, start_time=now, cluster=cluster),
    )


def submitted(record: Record, job: Job) -> Record:
    assert record.run
    cluster = record.cluster and replace(record.cluster, address=job.ray_address)
    return replace(
        record,
        phase=Phase.RUNNING,
        message=job.message,
        run=replace(record.run, cluster=cluster, job_status=JobStatus.PENDING),
        job_ids=(*record.job_ids, job.id),
    )


def observed(record: Record, job: Job) -> Record:
    assert record.run
    record = replace(record, message=job.message, run=replace(record.run, job_status=job.status))
    if job.end_time is None:
        return record
    if job.status is not JobStatus.FAILED:
        return replace(record, phase=Phase.COMPLETE, end_time=job.end_time)
    if record.deadline and job.end_time >= record.deadline:
        return past_deadline(record, job.end_time)
    return failed(record, "AppFailed", job.message, end_time=job.end_time)


def past_deadline(record: Record, end_time: int | None = None) -> Record:
    seconds = record.manifest.work.active_deadline_seconds
    message = f"The RayJob ran past its activeDeadlineSeconds of {seconds}."
    return failed(record, "DeadlineExceeded", message, retry=False, end_time=end_time)


def failed(
    record: Record, reason: Reason, message: str, *, retry: bool = True, end_time: int | None = None
) -> Record:
    record = replace(record, reason=reason, message=message, failed=record.failed + 1)
    if retry and record.failed <= record.manifest.lifecycle.backoff_limit:
        return replace(record, phase=Phase.RETRYING)
    return replace(record, phase=Phase.FAILED, end_time=end_time or now_ms())


def suspending(record: Record) -> Record:
    message = "The job is being stopped, and its cluster removed."
    return replace(record, phase=Phase.SUSPENDING, message=message)


def suspended(record: Record) -> Record:
    """A resume starts anew, with every retry."""
    return replace(
        record,
        phase=Phase.SUSPENDED,
        reason=None,
        message="The RayJob is suspended.",
        start_time=None,
        failed=0,
        run=None,
    )


def without_cluster(record: Record) -> Record:
    assert record.run
    assert record.cluster
    return replace(record, run=replace(record.run, cluster=replace(record.cluster, removed=True)))
