"""Walking and removing directory trees, without following a link or crossing a mount point.

A job may mount a dataset inside its directory. A bind mount has the device number of its source,
so mounts are told apart by the kernel's mount id.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from remora.api.agent import Agent

_HANDLE = os.O_PATH | os.O_DIRECTORY
_MOUNTS_NAMED = 5


class TreeEntry(NamedTuple):
    kind: Literal["directory", "mount", "other"]
    path: str
    """From the parent of the tree's root."""
    name: str
    parent: int
    """A descriptor for `dir_fd`, which is good until the walk goes on."""


class _Level(NamedTuple):
    name: str
    inode: int
    unvisited: list[tuple[str, bool]]


def mount_id(descriptor: int) -> bytes:
    """Ask the kernel and not the file system, whose server may be gone."""
    with open(f"/proc/self/fdinfo/{descriptor}", "rb", buffering=0) as info:
        return info.read().partition(b"mnt_id:")[2].partition(b"\n")[0]


def walk_tree(root: Path, *, make_writable: bool = False) -> Generator[TreeEntry]:
    """Yield `root` and all below it, by name, with each directory after what it holds.

    A directory that cannot be read counts as empty. Any depth takes one descriptor and no stack.
    """
    try:
        here = os.open(root.parent, _HANDLE)
    except FileNotFoundError:
        return
    try:
        mount, prefix = mount_id(here), ""
        levels = [_Level("", os.fstat(here).st_ino, [(root.name, True)])]
        while levels[-1].unvisited or len(levels) > 1:
            if not levels[-1].unvisited:
                name = levels.pop().name
                here = _move(here, os.open("..", _HANDLE, dir_fd=here))
                if os.fstat(here).st_ino != levels[-1].inode or mount_id(here) != mount:
                    raise OSError(errno.ESTALE, "A directory was moved meanwhile", str(root))
                prefix = prefix.removesuffix(f"{name}/")
                yield TreeEntry("directory", prefix + name, name, here)
                continue
            name, may_be_directory = levels[-1].unvisited.pop()
            kind: Literal["directory", "mount", "other"] = "other"
            try:
                if may_be_directory:
                    inside = _open_directory(here, name, mount, make_writable)
                    if inside is not None:
                        here, prefix = _move(here, inside), f"{prefix}{name}/"
                        levels.append(_Level(name, os.fstat(here).st_ino, _children(here)))
                        continue
                    kind = "mount"
            except FileNotFoundError:
                continue
            except NotADirectoryError:
                pass
            except PermissionError:
                kind = "directory"
            yield TreeEntry(kind, prefix + name, name, here)
    finally:
        os.close(here)


def _open_directory(parent: int, name: str, mount: bytes, make_writable: bool) -> int | None:
    """Return None for a mount point."""
    handle = os.open(name, _HANDLE | os.O_NOFOLLOW, dir_fd=parent)
    try:
        if mount_id(handle) != mount:
            return None
        # Jobs leave read-only directories behind; Go's module cache is one.
        if make_writable and ~os.fstat(handle).st_mode & stat.S_IRWXU:
            os.chmod(f"/proc/self/fd/{handle}", stat.S_IRWXU)
        return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=handle)
    finally:
        os.close(handle)


def _move(old: int, new: int) -> int:
    os.close(old)
    return new


def _children(directory: int) -> list[tuple[str, bool]]:
    with os.scandir(directory) as entries:
        return sorted(((e.name, e.is_dir(follow_symlinks=False)) for e in entries), reverse=True)


async def remove_tree(agent: Agent, root: Path) -> bool:
    """Remove a tree, or whatever is in its place, and return whether it is gone.

    Mounts stay untouched, with the directories above them. What stays is reported.
    """
    import asyncio

    try:
        mounts = await asyncio.to_thread(_remove, root) if os.path.lexists(root) else []
    except OSError as error:
        agent.report(f"{root} could not be removed: {error.strerror}.")
        return False
    if mounts:
        names = ", ".join(repr(str(root.parent / path)) for path in mounts[:_MOUNTS_NAMED])
        agent.report(f"Something is still mounted at {names}, so that was left in place.")
    return not mounts


def _remove(root: Path) -> list[str]:
    """Remove all that can be. Then raise the first error, or return the mounts."""
    mounts: list[str] = []
    errors: list[OSError] = []
    with contextlib.closing(walk_tree(root, make_writable=True)) as entries:
        for kind, path, name, parent in entries:
            try:
                (os.unlink if kind == "other" else os.rmdir)(name, dir_fd=parent)
            except OSError as error:
                # The kernel refuses to remove a mount point, and that may be a file too.
                if kind == "mount" or error.errno == errno.EBUSY:
                    mounts.append(path)
                elif error.errno != errno.ENOENT and not mounts and not errors:
                    errors.append(error)
    if errors and not mounts:
        raise errors[0]
    return mounts
