"""`remora job files` and `download`."""

import signal
import sys
from pathlib import Path

import click

from remora import Client
from remora.api import (
    JobFile,
    format_size,
    format_time,
    json_option,
    pass_client,
    print_json,
    print_notice,
    print_table,
)
from remora.model.arrays import is_array

DIRECTORY = click.Path(file_okay=False, writable=True, path_type=Path)


@click.command()
@click.argument("id")
@click.argument("path", default="")
@json_option
@pass_client
def files(client: Client, id: str, path: str, as_json: bool) -> None:
    """List the files in a job's directory, or at PATH in it."""
    found = client.files(id, path)
    if as_json:
        print_json(found)
    elif found:
        print_table(["SIZE", "MODIFIED", "PATH"], map(_row, found), cut=False)
    elif is_array(client.job(id)):
        print_notice(f"Job {id!r} is an array. Each element has its own files, as {id}_INDEX.")
    else:
        print_notice(f"Job {id!r} has no files.")


@click.command()
@click.argument("id")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--to", type=DIRECTORY, default=".", metavar="DIR", help="Where to put them [.].")
@click.option("--force", is_flag=True, help="Replace local files even if they are newer.")
@pass_client
def download(client: Client, id: str, paths: tuple[str, ...], to: Path, force: bool) -> None:
    """Copy a job's files, or only those at each PATH, replacing older ones of the same name."""
    download_and_report(client, id, paths, to, force=force)


def download_and_report(
    client: Client, id: str, paths: tuple[str, ...], to: Path, *, force: bool = False
) -> None:
    # Exit by an exception, so that a partly downloaded file is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    copies = [copy for copy in client.download(id, *paths, to=to, force=force) if not copy.is_dir()]
    size = format_size(sum(copy.lstat().st_size for copy in copies))
    print_notice(
        f"Downloaded {len(copies)} file{'s' * (len(copies) != 1)} ({size}) to {str(to)!r}."
    )


def _row(file: JobFile) -> list[object]:
    marks = {"directory": "/", "mount": "/ (a mount)", "link": f" -> {file.target or '(outside)'}"}
    size = None if file.size_bytes is None else format_size(file.size_bytes)
    return [size, format_time(file.modified_time), file.path + marks.get(file.type, "")]
