"""Replacing a file completely or not at all. The agent, the client and the installer share this."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path, *, exclusive: bool = False) -> Iterator[Path]:
    """Yield a temporary path, whose file is moved to `path` if the block succeeds.

    With `exclusive`, an existing `path` is kept and `FileExistsError` is raised.
    """
    draft = path.with_name(f".remora-{os.urandom(6).hex()}.part")
    try:
        yield draft
        (os.link if exclusive else os.replace)(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def has_content(path: Path, data: bytes) -> bool:
    return path.exists() and path.read_bytes() == data


def write_atomically(
    path: Path, data: bytes, mode: int = 0o600, *, group: int = -1, exclusive: bool = False
) -> None:
    """Write and sync a file. Unchanged content is not written, so that a full disk is no error."""
    if has_content(path, data):
        return
    with (
        replacing(path, exclusive=exclusive) as draft,
        open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file,
    ):
        file.write(data)
        file.flush()
        if group != -1:
            os.fchown(file.fileno(), -1, group)
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
