"""`remora job logs`."""

import codecs
import sys
from collections.abc import Iterable

import click
import msgspec

from remora import Client
from remora.api import json_option, pass_client


@click.command()
@click.argument("id")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option(
    "-n", "--tail", type=click.IntRange(0), metavar="N", help="Start N lines from the end."
)
@json_option
@pass_client
def logs(client: Client, id: str, follow: bool, tail: int | None, as_json: bool) -> None:
    """Print a job's output, byte for byte."""
    chunks = client.logs(id, follow=follow, lines=tail)
    if not as_json:
        write_out(chunks)
        return
    pieces = codecs.iterdecode(chunks, "utf-8", "replace")
    write_out(_json_lines(pieces) if follow else _one_object(pieces))


def write_out(chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


def _json_lines(pieces: Iterable[str]) -> Iterable[bytes]:
    return (msgspec.json.encode({"logs": piece}) + b"\n" for piece in pieces)


def _one_object(pieces: Iterable[str]) -> Iterable[bytes]:
    # Held back until the agent has answered, so that an error prints no partial JSON.
    opening = b'{"logs":"'
    for piece in pieces:
        yield opening + msgspec.json.encode(piece)[1:-1]
        opening = b""
    yield opening + b'"}\n'
