"""What a job's message says about those that it waits for."""

import itertools
from collections.abc import Collection

from remora.api import Job, JobFailure, JobOutcome, JobStatus

ERROR_TYPE = "JOB_DEPENDENCY_FAILED"

_DID_NOT_RUN = "The job did not run, because"
_MOST_NAMED = 3
_LONGEST_CAUSE = 300


def waiting_for(to_succeed: Collection[str], to_end: Collection[str]) -> str:
    parts = [
        f"for {_names(ids)} to {verb}"
        for ids, verb in ((to_succeed, "succeed"), (to_end, "end"))
        if ids
    ]
    return f"The job waits {', and '.join(parts)}."


def in_brief(id: str, ended: Job | JobOutcome) -> JobOutcome:
    """Cut the message to one line, which names the job that a chain of failures began with."""
    lines = ended.message.partition(" Its last output:")[0].splitlines()
    cause = ""
    if ended.error_type == ERROR_TYPE:
        pairs = itertools.pairwise(lines)
        cause = next((after for line, after in pairs if line.startswith(_DID_NOT_RUN)), "")
    elif ended.status is not JobStatus.SUCCEEDED and (lines or ended.exit_code):
        cause = f"{id}: {lines[0] if lines else f'It ended with exit code {ended.exit_code}.'}"
    return JobOutcome(status=ended.status, message=cause[:_LONGEST_CAUSE])


def failure(id: str, brief: JobOutcome) -> JobFailure:
    ending = "was stopped" if brief.status is JobStatus.STOPPED else "did not succeed"
    return JobFailure(f"{_DID_NOT_RUN} {id!r} {ending}.\n{brief.message}".rstrip(), ERROR_TYPE)


def _names(ids: Collection[str]) -> str:
    names = [repr(id) for id in itertools.islice(ids, _MOST_NAMED)]
    if len(ids) > _MOST_NAMED:
        names.append(f"{len(ids) - _MOST_NAMED:,} more")
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
