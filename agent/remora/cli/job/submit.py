"""`remora job submit`."""

import contextlib
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from remora import Client
from remora.api import (
    Duration,
    Job,
    NotFound,
    Size,
    json_option,
    pass_client,
    print_json,
    print_notice,
)
from remora.cli.job.array_progress import follow_array
from remora.cli.job.files import DIRECTORY, download_and_report
from remora.cli.job.logs import write_out
from remora.cli.job.outcome import EXIT_INTERRUPTED, exit_code, report
from remora.client.files import read_mapping
from remora.model.arrays import ARRAY_KEY

_POLICIES = (
    "priority",
    "active_deadline_seconds",
    "backoff_limit",
    "delete_after_seconds",
    "start_timeout_seconds",
)
_KEEP_FILES = "remora/keep-files"
_SECONDS_TO_READ_THE_RESULT = 60
_SECONDS_TO_DOWNLOAD = 6 * 3600


def _json_flag(name: str, shape: Any, help: str) -> Callable[[Any], Any]:
    def parse(text: str) -> Any:
        try:
            return msgspec.json.decode(text, type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise click.BadParameter(f"{error}.".replace("`", "")) from None

    return click.option(name, type=parse, metavar="JSON", help=help)


def _parse_amount(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < float("inf"):
            return float(text)
    raise click.BadParameter(f"{text!r} is not a number from 0 up.")


def _parse_size(text: str) -> int:
    return int(Size.parse(text))


@click.command()
@click.argument("entrypoint", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--submission-id", metavar="ID", help="The job's id [a random one].")
@click.option("--job-id", hidden=True)
@click.option("-a", "--array", metavar="INDICES", help="Run it once for each index: 0-99%4.")
@click.option("--working-dir", metavar="PATH|URI", help="A directory or archive to run in.")
@click.option(
    "--runtime-env",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The runtime environment, in YAML or JSON.",
)
@_json_flag("--runtime-env-json", dict[str, Any], "The runtime environment itself.")
@_json_flag("--metadata-json", dict[str, str], "Keys and values to keep with the job.")
@click.option("--entrypoint-num-cpus", type=_parse_amount, metavar="N", help="CPUs to reserve.")
@click.option("--entrypoint-num-gpus", type=_parse_amount, metavar="N", help="GPUs to reserve.")
@click.option("--entrypoint-memory", type=_parse_size, metavar="SIZE", help="Memory to reserve.")
@_json_flag("--entrypoint-resources", dict[str, float], "Custom resources to reserve.")
@_json_flag("--entrypoint-label-selector", dict[str, str], "Labels that the node must have.")
@click.option("--anywhere", is_flag=True, help="Run on whichever node has room first.")
@click.option(
    "--start-timeout-seconds",
    "--start-timeout",
    type=Duration.parse,
    metavar="DURATION",
    help="Fail the job if it waits this long in the queue; 0 never does.",
)
@click.option("--priority", type=int, metavar="N", help="Higher leaves the queue first [0].")
@click.option(
    "--active-deadline-seconds",
    "--deadline",
    type=Duration.parse,
    metavar="DURATION",
    help="End and fail the job after this long.",
)
@click.option("--backoff-limit", "--retries", type=int, metavar="N", help="Retries on failure [0].")
@click.option(
    "--delete-after-seconds",
    "--delete-after",
    type=Duration.parse,
    metavar="DURATION",
    help="Remove the job, its log and its files this long after its end.",
)
@click.option(
    "--no-keep-files", is_flag=True, help="Remove the job's directory after each attempt."
)
@click.option("--download", type=DIRECTORY, metavar="DIR", help="At the end, copy its files here.")
@click.option("--no-wait", is_flag=True, help="Print the job's id, and return at once.")
@json_option
@pass_client
def submit(
    client: Client,
    entrypoint: tuple[str, ...],
    array: str | None,
    working_dir: str | None,
    runtime_env: Path | None,
    runtime_env_json: dict[str, Any] | None,
    metadata_json: dict[str, str] | None,
    anywhere: bool,
    no_keep_files: bool,
    download: Path | None,
    no_wait: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Run a command as a job, print its output, and exit with its code.

    \b
    remora job submit --working-dir . -- python train.py --epochs 3
    remora job submit -- sh -c 'make && make test'
    remora job submit --array 0-99%4 -- python sweep.py  # reads $REMORA_ARRAY_INDEX
    """
    if runtime_env and runtime_env_json is not None:
        raise click.UsageError("Give either --runtime-env or --runtime-env-json, not both.")
    environment = read_mapping(runtime_env, "the runtime_env") if runtime_env else runtime_env_json
    if working_dir is not None:
        environment = {**(environment or {}), "working_dir": working_dir}

    policies = {name: fields.pop(name) for name in _POLICIES}
    # The agent would delete the job before we had its result, so we do that ourselves.
    if delete_here := policies["delete_after_seconds"] == 0 and not no_wait:
        policies["delete_after_seconds"] = (
            _SECONDS_TO_DOWNLOAD if download else _SECONDS_TO_READ_THE_RESULT
        )
    metadata = (metadata_json or {}) | _as_metadata(policies)
    if array is not None:
        metadata[ARRAY_KEY] = array
    if anywhere:
        metadata["remora/placement"] = "any"
    if no_keep_files:
        metadata[_KEEP_FILES] = "false"
    if download and (no_wait or metadata.get(_KEEP_FILES, "").strip().lower() == "false"):
        raise click.UsageError("--download must wait for the job's end, and needs its files kept.")

    id = client.submit(shlex.join(entrypoint), runtime_env=environment, metadata=metadata, **fields)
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


def _as_metadata(policies: dict[str, float | None]) -> dict[str, str]:
    return {
        f"remora/{name.replace('_', '-')}": _format_number(value)
        for name, value in policies.items()
        if value is not None
    }


def _format_number(number: float) -> str:
    """Write a number with no exponent and no needless zeros."""
    return str(number) if isinstance(number, int) else f"{number:f}".rstrip("0").rstrip(".")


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
