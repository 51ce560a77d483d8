"""How an attempt ended, and what that makes of its job."""

import re
import signal
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from remora.api import Attempt, Job, JobFailure, JobStatus, RemoraError, TreeExit, Usage, now_ms
from remora.api.provisional import read_tail
from remora_plugins.jobs.settings import JobSettings

START_FAILURE = "JOB_SUPERVISOR_ACTOR_START_FAILURE"
START_TIMEOUT = "JOB_SUPERVISOR_ACTOR_START_TIMEOUT"
_UNKNOWN_FAILURE = "JOB_SUPERVISOR_ACTOR_UNKNOWN_FAILURE"
DEADLINE_EXCEEDED = "JOB_DEADLINE_EXCEEDED"
_COMMAND_ERROR = "JOB_ENTRYPOINT_COMMAND_ERROR"
_COMMAND_START_ERROR = "JOB_ENTRYPOINT_COMMAND_START_ERROR"
_SHIM_DIED = "JOB_SUPERVISOR_ACTOR_DIED"

_TAIL_LINES = 10
_TAIL_BYTES = 20_000
_MISSING_FILE = re.compile(
    r"No such file|[Cc]an(no|')t (open|cd)|/[^\s/:]*: not found"
    r"|No module named \w|module specification"
)
_EMPTY_DIRECTORY_HINT = (
    " It ran in an empty directory: submit it with a working_dir, or start the agent with"
    " `--job-directory ray` to run jobs where Ray does."
)


@dataclass(frozen=True)
class Outcome:
    status: JobStatus
    message: str
    error_type: str | None = None
    exit_code: int | None = None
    usage: Usage | None = None
    time: int = field(default_factory=now_ms)
    may_retry: bool = True


def failure(message: str, error_type: str) -> Outcome:
    return Outcome(JobStatus.FAILED, message, error_type)


def of_error(error: Exception, *, may_retry: bool) -> Outcome:
    """Return the outcome of an attempt that could not be prepared."""
    if isinstance(error, JobFailure):
        message, error_type = str(error), str(error.error_type)
    elif isinstance(error, RemoraError | OSError):
        message, error_type = f"The job could not start. {error}", START_FAILURE
    else:
        message = f"The agent met an error of its own ({type(error).__name__}); see its log."
        error_type = _UNKNOWN_FAILURE
    return Outcome(JobStatus.FAILED, message, error_type, may_retry=may_retry)


def stopped_before_start() -> Outcome:
    return Outcome(JobStatus.STOPPED, "The job was stopped before its entrypoint started.")


def past_deadline(job: Job) -> Outcome:
    seconds = job.policy.active_deadline_seconds
    return failure(f"The job ran past its active deadline of {seconds:g} s.", DEADLINE_EXCEEDED)


def rebooted() -> Outcome:
    return failure("The machine rebooted while the job was starting or running.", _SHIM_DIED)


def record_lost() -> Outcome:
    return failure("The job's shim was lost: its record is gone from the disk.", _SHIM_DIED)


def of_exit(job: Job, ended: TreeExit, log: Path, *, stopping: bool, no_files: bool) -> Outcome:
    status, error_type, code = JobStatus.FAILED, _SHIM_DIED, None
    match ended.cause:
        case "exited" if ended.code == 0:
            status, message, code = JobStatus.SUCCEEDED, "The job finished successfully.", 0
        case "exited":
            error_type, code = _COMMAND_ERROR, ended.code
            tail = _tail(log)
            hint = _EMPTY_DIRECTORY_HINT if no_files and _MISSING_FILE.search(tail) else ""
            message = f"The entrypoint failed with {_describe_code(code or 0)}.{hint}{tail}"
        case "stopped" | "shim_lost" | "not_started" if stopping:
            status, message = JobStatus.STOPPED, "The job was stopped."
        case "stopped":
            message = "The job was ended by a signal to its shim, as happens at a shutdown."
        case "deadline":
            message, error_type = past_deadline(job).message, DEADLINE_EXCEEDED
        case "not_started":
            message = f"The entrypoint could not be started: {ended.detail}."
            error_type = _COMMAND_START_ERROR
        case "shim_lost":
            message = (
                "The job's shim was lost, so its processes were killed; no exit code is known."
            )
        case "rebooted":
            message = rebooted().message
    if ended.lost_log_bytes:
        message += f"\n{ended.lost_log_bytes} bytes of output could not be written to disk."
    failed = status is JobStatus.FAILED
    return Outcome(status, message, error_type if failed else None, code, ended.usage, ended.time)


def after(job: Job, outcome: Outcome, settings: JobSettings) -> Job:
    """Return the job as the outcome leaves it: final, or waiting for its next attempt."""
    if outcome.status is JobStatus.STOPPED and job.stop_failure:
        outcome = Outcome(
            JobStatus.FAILED, job.stop_failure, _SHIM_DIED, usage=outcome.usage, time=outcome.time
        )
    begun = job.attempts[-1] if job.attempts and job.attempts[-1].number == job.attempt else None
    attempt = replace(
        begun or Attempt(number=job.attempt),
        end_time=outcome.time,
        exit_code=outcome.exit_code,
        error_type=outcome.error_type,
    )
    # A retry that is stopped or passes the deadline before it starts is not listed as an attempt.
    called_off = job.retry_at and outcome.error_type in (None, DEADLINE_EXCEEDED) and not begun
    attempts = (*(job.attempts[:-1] if begun else job.attempts), attempt)
    job = replace(
        job,
        attempts=job.attempts if called_off else attempts,
        usage=add_usage(job.usage, outcome.usage),
        retry_at=None,
        waiting_since=None,
    )
    if _is_retried(job, outcome):
        delay = min(
            settings.first_retry_delay * 2 ** (job.attempt - 1), settings.longest_retry_delay
        )
        return replace(
            job,
            status=JobStatus.PENDING,
            attempt=job.attempt + 1,
            retry_at=outcome.time + int(delay * 1000),
            message=f"Attempt {job.attempt} of {job.policy.backoff_limit + 1} failed, and the "
            f"next starts {delay:g} s later. {outcome.message}",
        )
    return replace(
        job,
        status=outcome.status,
        message=outcome.message,
        error_type=outcome.error_type,
        exit_code=outcome.exit_code,
        end_time=max(outcome.time, job.start_time),
    )


def add_usage(earlier: Usage | None, latest: Usage | None) -> Usage | None:
    if not (earlier and latest):
        return earlier or latest
    return replace(
        latest,
        cpu_seconds=round(earlier.cpu_seconds + latest.cpu_seconds, 3),
        peak_memory_bytes=max(earlier.peak_memory_bytes, latest.peak_memory_bytes),
    )


def _is_retried(job: Job, outcome: Outcome) -> bool:
    return (
        outcome.status is JobStatus.FAILED
        and outcome.may_retry
        and outcome.error_type != DEADLINE_EXCEEDED
        and not job.stop_requested
        and job.attempt <= job.policy.backoff_limit
    )


def _describe_code(code: int) -> str:
    name = signal.strsignal(-code) if code < 0 else None
    return f"exit code {code} ({name})" if name else f"exit code {code}"


def _tail(log: Path) -> str:
    lines = read_tail(log, _TAIL_BYTES).rstrip("\n").split("\n")
    text = "\n".join(lines[-_TAIL_LINES:]).lstrip("\0")
    return f" Its last output:\n{text}" if text else ""
