"""Printing a title and lines of users' text below it."""

from collections.abc import Iterable

from remora.api import print_table


def print_block(title: str, lines: Iterable[str] = ()) -> None:
    """A table of one column does that, and escapes control characters."""
    print_table([title], [[f"  {line}"] for line in lines], cut=False)
