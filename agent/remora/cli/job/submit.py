"""`remora job submit`, and what `rerun` shares with it."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from remora import Client
from remora.api import (
    Job,
    JobRequest,
    NotFound,
    job_options,
    json_option,
    pass_client,
    print_json,
    print_notice,
)
from remora.cli.job.array_progress import follow_array
from remora.cli.job.files import DIRECTORY, download_and_report
from remora.cli.job.logs import write_out
from remora.cli.job.outcome import EXIT_INTERRUPTED, exit_code, report
from remora.model.arrays import ARRAY_KEY

_DELETE_AFTER = "remora/delete-after-seconds"
_SECONDS_TO_READ_THE_RESULT = 60
_SECONDS_TO_DOWNLOAD = 6 * 3600

id_option = click.option("--submission-id", metavar="ID", help="The job's id [a random one].")
download_option = click.option(
    "--download", type=DIRECTORY, metavar="DIR", help="At the end, copy its files here."
)
no_wait_option = click.option(
    "--no-wait", is_flag=True, help="Print the job's id, and return at once."
)


@click.command()
@click.argument("entrypoint", nargs=-1, required=True, type=click.UNPROCESSED)
@id_option
@click.option("--job-id", hidden=True)
@job_options
@download_option
@no_wait_option
@json_option
@pass_client
def submit(
    client: Client,
    entrypoint: tuple[str, ...],
    submission_id: str | None,
    job_id: str | None,
    fields: dict[str, Any],
    **following: Any,
) -> None:
    """Run a command as a job, print its output, and exit with its code.

    \b
    remora job submit --working-dir . -- python train.py --epochs 3
    remora job submit -- sh -c 'make && make test'
    remora job submit --array 0-99%4 -- python sweep.py  # reads $REMORA_ARRAY_INDEX
    remora job submit --after train -- sh -c 'ls "$REMORA_AFTER_DIR/train"'
    """
    own = {"entrypoint": shlex.join(entrypoint), "submission_id": submission_id, "job_id": job_id}
    submit_and_follow(client, fields | own, **following)


def submit_and_follow(
    client: Client,
    fields: dict[str, Any],
    uploaded: dict[str, Any] | None = None,
    *,
    download: Path | None,
    no_wait: bool,
    as_json: bool,
) -> None:
    """`uploaded` has further fields of the runtime_env, which name nothing on this machine."""
    metadata = fields["metadata"]
    # The agent would delete the job before we had its result, so we do that ourselves.
    if delete_here := metadata.get(_DELETE_AFTER) == "0" and not no_wait:
        seconds = _SECONDS_TO_DOWNLOAD if download else _SECONDS_TO_READ_THE_RESULT
        metadata = metadata | {_DELETE_AFTER: str(seconds)}
    if download and (no_wait or metadata.get("remora/keep-files", "").strip().lower() == "false"):
        raise click.UsageError("--download must wait for the job's end, and needs its files kept.")
    local = fields.get("runtime_env")
    runtime_env = (uploaded or {}) | (client.upload_runtime_env(local) if local else {})
    request = replace(JobRequest(**fields), metadata=metadata, runtime_env=runtime_env or None)
    id = client.request("POST", "/api/jobs/", json=request)["submission_id"]
    if no_wait:
        print_json({"submission_id": id}) if as_json else click.echo(id)
        return
    is_array = ARRAY_KEY in metadata
    job = _follow_to_end(client, id, is_array=is_array, show_log=not as_json)
    report(job, as_json=as_json, log_shown=not is_array)
    if download:
        download_and_report(client, id, (), download)
    if delete_here:
        client.delete(id)
    sys.exit(exit_code(job))


def _follow_to_end(client: Client, id: str, *, is_array: bool, show_log: bool) -> Job:
    try:
        if is_array:
            hint = f"remora job logs {shlex.quote(id)}_INDEX"
            print_notice(f"Array {id!r} is submitted. For an element's output: {hint}")
            return follow_array(client, id)
        print_notice(f"Job {id!r} is submitted.")
        if show_log:
            write_out(client.logs(id, follow=True))
        return client.wait(id)
    except KeyboardInterrupt:
        what = "array" if is_array else "job"
        print_notice(f"\nThe {what} goes on. To end it: remora job stop {shlex.quote(id)}")
        sys.exit(EXIT_INTERRUPTED)
    except NotFound as error:
        if error.code == "no_route":
            raise
        raise NotFound(f"Job {id!r} was deleted before its result could be read.") from None
