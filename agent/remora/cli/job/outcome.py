"""How a job ended, as a sentence and as an exit code."""

import signal

import click

from remora.api import Job, JobStatus, print_json, print_notice
from remora.model.arrays import is_array
from remora.model.colours import without_colours

EXIT_TIMED_OUT = 124  # The same as timeout(1).
EXIT_INTERRUPTED = 128 + signal.SIGINT
EXIT_STOPPED = 128 + signal.SIGTERM

_ENDINGS = {
    JobStatus.SUCCEEDED: "succeeded",
    JobStatus.FAILED: "failed",
    JobStatus.STOPPED: "was stopped",
}


def exit_code(job: Job) -> int:
    """Return what a shell would give for the entrypoint, and never 0 unless the job succeeded."""
    if not job.status.final:
        return EXIT_TIMED_OUT
    if job.status is JobStatus.SUCCEEDED:
        return 0
    if job.status is JobStatus.STOPPED:
        return EXIT_STOPPED
    code = job.exit_code or 1
    return code if code > 0 else 128 - code


def report(job: Job, *, as_json: bool = False, log_shown: bool = False) -> None:
    ending = _ENDINGS.get(job.status, f"is still {job.status}")
    if as_json:
        print_json(job)
    elif is_array(job):
        print_notice(f"Array {job.id!r} {ending}. {without_colours(job.message)}")
    elif job.status is JobStatus.FAILED:
        message = job.message.partition(" Its last output:\n")[0] if log_shown else job.message
        print_notice(f"Job {job.id!r} {ending}. {without_colours(message)}")
    else:
        # The message has a second line if output was lost.
        caveat = job.message.partition("\n")[2] if job.status.final else ""
        print_notice(f"Job {job.id!r} {ending}. {caveat}".rstrip())


reveal_option = click.option(
    "--reveal", is_flag=True, help="Show the values of env_vars, and credentials in URLs."
)
