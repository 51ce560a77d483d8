"""Work on files. The plain functions block, so the agent calls them in a thread."""

import asyncio
import hashlib
import os
import subprocess
from collections.abc import AsyncIterable
from pathlib import Path

import msgspec

from remora.api import TooLarge

_WRITE_BYTES = 1024 * 1024


def check_size(size: int, limit: int, subject: str) -> None:
    if size > limit:
        raise TooLarge(f"{subject} is larger than the limit of {limit} bytes (max_package_size).")


async def write_stream(chunks: AsyncIterable[bytes], path: Path, limit: int, subject: str) -> None:
    with path.open("wb") as file:
        size, pending = 0, bytearray()
        async for chunk in chunks:
            check_size(size := size + len(chunk), limit, subject)
            pending += chunk
            if len(pending) >= _WRITE_BYTES:
                await asyncio.to_thread(file.write, pending)
                pending = bytearray()
        await asyncio.to_thread(file.write, pending)


def digest_of(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()


def file_digest(path: Path, *, sync: bool = False) -> str:
    with path.open("rb") as file:
        if sync:
            os.fsync(file.fileno())
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_version(path: Path) -> str:
    """Changes whenever the file does, even if its time of modification is put back."""
    found = path.stat()
    return f"{found.st_ino}-{found.st_size}-{found.st_mtime_ns}-{found.st_ctime_ns}"


def tree_size(directory: Path) -> int:
    return sum(
        os.lstat(os.path.join(parent, name)).st_size
        for parent, _, names in os.walk(directory)
        for name in names
    )


def sync_file_system(directory: Path) -> None:
    subprocess.run(["sync", "--file-system", directory], check=True)


def tree_version(directory: Path) -> str:
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return digest_of([(os.fsencode(path), file_version(path)) for path in paths])
