"""One finished job's files, from this node's disk or from another agent.

Each function returns a sentence for each file that it has left out.
"""

import asyncio
import os
import shutil
import threading
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import aiohttp
from yarl import URL

from remora.api import (
    Agent,
    Cluster,
    Job,
    JobFile,
    JobFiles,
    Jobs,
    NotFound,
    RemoraError,
    Unavailable,
)
from remora_plugins.job_files import confined

_WRITE_BYTES = 1024 * 1024
_SILENCE_SECONDS = 60
_GONE = (404, 410)


async def copy_here(agent: Agent, job: Job, target: Path, *, link: bool) -> list[str]:
    jobs, problems = agent.require(Jobs), []
    source = jobs.directory(job)
    cancelled = threading.Event()

    def copy_all() -> None:
        for file in confined.list_files(source, PurePosixPath()):
            if cancelled.is_set():
                return
            path = confined.checked_path(file.exact_path)
            try:
                _make_room(file, target / path)
                if file.type == "link":
                    (target / path).symlink_to(file.target or os.readlink(source / path))
                elif file.type == "file":
                    (_link_or_copy if link else shutil.copy2)(source / path, target / path)
            except (PermissionError, FileNotFoundError) as error:
                problems.append(_left_out(job, file, str(error.strerror)))

    copying = asyncio.ensure_future(asyncio.to_thread(copy_all))
    with jobs.reading_files(job):
        try:
            await asyncio.shield(copying)
        except asyncio.CancelledError:
            # The target may be removed next, so the thread must have ended by then.
            cancelled.set()
            await asyncio.gather(copying, return_exceptions=True)
            raise
    return problems


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # It is on another file system, or another user's.
        shutil.copy2(source, target)


async def download(agent: Agent, job: Job, target: Path) -> list[str]:
    cluster, route = agent.require(Cluster), f"/remora/v1/jobs/{quote(job.id, safe='')}/files"
    try:
        node = await cluster.node(job.owner)
        listing: JobFiles = await cluster.get(node, route, {}, JobFiles, wait=_SILENCE_SECONDS)
    except RemoraError as error:
        kind = NotFound if error.status in _GONE else Unavailable
        raise kind(f"The files of {job.id!r} cannot be fetched. {error}") from None
    problems = []
    for file in _links_last(listing.files):
        path = confined.checked_path(file.exact_path)
        _make_room(file, target / path)
        if file.type == "link" and file.target:
            (target / path).symlink_to(file.target)
        elif file.type == "link":
            problems.append(_left_out(job, file, "It is a link that leads outside"))
        elif file.type == "file":
            url = URL(f"{node.url}{route}/{quote(os.fsencode(path))}", encoded=True)
            try:
                await _fetch(agent, url, file, target / path)
            except confined.Unreadable as error:
                problems.append(_left_out(job, file, str(error)))
            except (aiohttp.ClientError, TimeoutError):
                raise Unavailable(f"The agent on {node.name!r} broke off a download.") from None
    return problems


async def _fetch(agent: Agent, url: URL, file: JobFile, target: Path) -> None:
    timeout = aiohttp.ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
    async with agent.peers.get(url, timeout=timeout, allow_redirects=False) as reply:
        if reply.status in (confined.Unreadable.status, *_GONE):
            raise confined.Unreadable("It cannot be read")
        reply.raise_for_status()
        target.touch(0o777 if file.executable else 0o666, exist_ok=False)
        with target.open("wb") as output:
            async for chunk in reply.content.iter_chunked(_WRITE_BYTES):
                await asyncio.to_thread(output.write, chunk)
            output.flush()
            # A retry after a power cut finds the copy, and would trust it.
            await asyncio.to_thread(os.fsync, output.fileno())
    os.utime(target, ns=((file.modified_time or 0) * 1_000_000,) * 2)


def _links_last(files: Iterable[JobFile]) -> list[JobFile]:
    """So that no file is written through a link."""
    return sorted(files, key=lambda file: file.type == "link")


def _make_room(file: JobFile, copy: Path) -> None:
    """A mount point becomes an empty directory."""
    (copy.parent if file.type in ("file", "link") else copy).mkdir(parents=True, exist_ok=True)


def _left_out(job: Job, file: JobFile, cause: str) -> str:
    return f"The file {file.path[:200]!r} of {job.id!r} is left out. {cause}."
