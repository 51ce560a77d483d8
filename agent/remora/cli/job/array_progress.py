"""Showing how far an array is, on standard error."""

import shutil
import sys

import click

from remora import Client
from remora.api import Job, print_notice

_BAR_CELLS = 24
_REDRAW_SECONDS = 0.25
_BETWEEN_LINES_SECONDS = 2


def follow_array(client: Client, id: str) -> Job:
    """Draw a bar on a terminal, and elsewhere print each change. Return the final record."""
    on_terminal, shown = sys.stderr.isatty(), None
    try:
        for array in client.watch(id, _REDRAW_SECONDS if on_terminal else _BETWEEN_LINES_SECONDS):
            if on_terminal:
                _draw(_bar(array) + array.message.partition("\n")[0])
            elif array.message != shown and not array.status.final:
                print_notice(shown := array.message)
    finally:
        if on_terminal:
            _draw("")
    return array


def _bar(array: Job) -> str:
    if array.array is None:  # An agent of an earlier release has answered.
        return ""
    filled = _BAR_CELLS * array.array.ended // array.array.total
    return f"[{('#' * filled).ljust(_BAR_CELLS, '-')}] "


def _draw(line: str) -> None:
    line = "".join(filter(str.isprintable, line))[: shutil.get_terminal_size().columns - 1]
    # The cursor is left at the start, so that whatever comes next overwrites the line.
    click.echo(f"\x1b[K{line}\r", err=True, nl=False)
