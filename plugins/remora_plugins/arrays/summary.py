"""What an array's status, message and log say about its elements."""

import heapq
from collections.abc import Iterable

from msgspec.structs import replace

from remora.api import Job, Jobs, JobStatus, RemoraError, now_ms
from remora.api.provisional import ArrayProgress, element_id
from remora_plugins.arrays.elements import element_uid
from remora_plugins.arrays.spec import Spec, format_indices
from remora_plugins.arrays.table import ElementTable, Row

START_FAILURE = "JOB_SUPERVISOR_ACTOR_START_FAILURE"
DEADLINE_EXCEEDED = "JOB_DEADLINE_EXCEEDED"

_MOST_PARTS = 30
_ENDINGS = {
    JobStatus.SUCCEEDED: "succeeded.",
    JobStatus.FAILED: "failed.",
    JobStatus.STOPPED: "was stopped.",
}


def describe(progress: ArrayProgress) -> str:
    names = ("succeeded", "failed", "stopped", "running", "pending")
    counts = (f"{count:,} {name}" for name in names if (count := getattr(progress, name)))
    return f"{progress.total:,} element{'s' * (progress.total != 1)}: {', '.join(counts)}."


def log_line(array_id: str, row: Row, progress: ArrayProgress) -> str:
    ending = f"{_ENDINGS[row.status]} {row.cause or ''}".rstrip()
    return f"[{progress.ended}/{progress.total}] {element_id(array_id, row.number)} {ending}"


def concluded(
    array: Job,
    spec: Spec,
    progress: ArrayProgress,
    table: ElementTable,
    jobs: Jobs,
    refusal: RemoraError | None,
) -> Job:
    """Return the final record. Only a stop, a plugin or the deadline leaves elements unmade."""
    status, error_type, reason = JobStatus.FAILED, "JOB_ARRAY_ELEMENT_FAILED", ""
    unmade, deadline = progress.pending, array.policy.active_deadline_seconds
    failed: Iterable[int] = (row.number for row in table.rows(JobStatus.FAILED))
    if progress.succeeded == progress.total:
        status = JobStatus.SUCCEEDED
    elif array.stop_requested:
        progress = replace(progress, stopped=progress.stopped + unmade)
        if array.stop_failure:
            error_type, reason = "JOB_SUPERVISOR_ACTOR_DIED", array.stop_failure
        else:
            status = JobStatus.STOPPED
    elif refusal or (deadline and (unmade or now_ms() >= array.start_time + deadline * 1000)):
        progress = replace(progress, failed=progress.failed + unmade)
        failed = heapq.merge(failed, table.without_a_row(spec))
        error_type = getattr(refusal, "error_type", START_FAILURE) if refusal else DEADLINE_EXCEEDED
        reason = str(refusal or f"The array ran past its active deadline of {deadline:g} s.")
    lines = [describe(progress), reason]
    if progress.failed:
        lines.append(f"Failed indices: {format_indices(failed, _MOST_PARTS)}")
        lines.append(_first_failure(array, table, jobs))
    return replace(
        array,
        status=status,
        array=progress,
        message="\n".join(filter(None, lines)),
        error_type=error_type if status is JobStatus.FAILED else None,
        exit_code=0 if status is JobStatus.SUCCEEDED else None,
        end_time=max(now_ms(), array.start_time),
    )


def _first_failure(array: Job, table: ElementTable, jobs: Jobs) -> str:
    first = next(table.rows(JobStatus.FAILED), None)
    if first is None:
        return ""
    record = jobs.by_uid(element_uid(array.uid, first.number))
    cause = record.message if record and record.status.final and record.message else first.cause
    id = element_id(array.id, first.number)
    return f"{id}: {cause}" if cause else ""
