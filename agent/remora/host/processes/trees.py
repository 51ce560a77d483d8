"""Supervised process trees: starting them under shims, and finding them again after a restart."""

import asyncio
import contextlib
import errno
import os
import signal
from collections import deque
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec

from remora.api import DiskFull, TreeExit, TreeSpec, Unavailable, Usage, now_ms
from remora.api.provisional import Exhausted, exhaustion
from remora.host.processes.orphans import TREE_VARIABLE, kill_orphans
from remora.host.processes.shim_pool import ShimPool
from remora.host.processes.watcher import Watcher
from remora.shim import procfs, record

_LAUNCH_TRIES = 3
_RECENT_KEPT = 128
_STOP_AGAIN_SECONDS = 0.2
_LONGEST_CHECK_SECONDS = 30.0


class _Start(msgspec.Struct, frozen=True):
    format: int
    pid: int
    start_ticks: int
    boot: str
    time: int
    earlier_cpu_seconds: float = 0
    """What the shim's earlier trees have used."""


# What a power cut can leave: the record's name, without its content.
_UNREADABLE = _Start(format=record.FORMAT, pid=0, start_ticks=0, boot="", time=0)


class ShimTree:
    def __init__(self, path: str, watcher: Watcher, pool: ShimPool, boot: str) -> None:
        self._path = path
        self._watcher = watcher
        self._pool: ShimPool | None = pool
        content = procfs.read_file(path)
        self._ended = _exit_in(content)
        try:
            self._start = msgspec.json.decode(content.partition(b"\n")[0], type=_Start)
        except msgspec.DecodeError:
            self._start = _UNREADABLE
        if self._start.format > record.FORMAT:
            raise Unavailable(f"{path} was written by a newer Remora; upgrade this agent.")
        self._same_boot = self._start.boot == boot

    @property
    def start_time(self) -> int:
        return self._start.time or now_ms()

    @property
    def running(self) -> bool:
        return self._shim() is not None

    @property
    def root(self) -> int | None:
        return self._start.pid if self.running else None

    def stop(self) -> None:
        try:
            shim = self._shim()
        except OSError:  # Out of descriptors, and the request must not be lost.
            asyncio.get_running_loop().call_later(_STOP_AGAIN_SECONDS, self.stop)
            return
        if shim:
            # If the tree has ended since that check, the shim drops this before its next one.
            procfs.send_signal(shim.pid, signal.SIGTERM)
            procfs.send_signal(shim.pid, signal.SIGCONT)

    def usage(self) -> Usage:
        shim = self._shim()
        members = procfs.descendants(shim.pid) if shim else []
        cpu = sum(member.own_cpu_seconds + member.reaped_cpu_seconds for member in members)
        cpu += shim.reaped_cpu_seconds - self._start.earlier_cpu_seconds if shim else 0
        memory = sum(member.resident_bytes for member in members)
        return Usage(
            cpu_seconds=round(max(cpu, 0), 3),
            peak_memory_bytes=memory,
            memory_bytes=memory,
        )

    async def wait(self) -> TreeExit:
        seen_alive = await self._wait_for_shim()
        # Only once, because by a later call the name may be another tree's.
        pool, self._pool = self._pool, None
        if ended := self._exit():
            if pool:
                pool.reuse(self._path)
            return ended
        if not self._same_boot:
            return TreeExit(cause="rebooted", time=now_ms())
        name, session = os.path.basename(self._path), self._start.pid
        await asyncio.to_thread(kill_orphans, name, session, session_is_ours=seen_alive)
        return TreeExit(cause="shim_lost", time=now_ms())

    async def _wait_for_shim(self) -> bool:
        """Wait until the shim has recorded an exit or died. Return whether it was seen alive."""
        if not self.running:
            return False
        changed = asyncio.Event()
        pause = 1.0
        # A shim keeps its record open, so its death shows as a close, and costs no descriptor.
        with self._watcher.watch(self._path, changed):
            while self.running:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await changed.wait()
                # The close comes a moment before /proc shows the process as dead.
                pause = 0.005 if changed.is_set() else min(pause * 4, _LONGEST_CHECK_SECONDS)
                changed.clear()
        return True

    def _shim(self) -> procfs.Process | None:
        """Return the shim while it serves this tree. After the exit, it may serve another."""
        shim = procfs.process(self._start.pid) if self._same_boot and not self._exit() else None
        # Process ids get reused, so this number may belong to a stranger by now.
        if shim and not shim.dead and shim.start_ticks == self._start.start_ticks:
            return shim
        return None

    def _exit(self) -> TreeExit | None:
        if self._ended is None:
            with contextlib.suppress(FileNotFoundError):
                self._ended = _exit_in(procfs.read_file(self._path))
        return self._ended


def _exit_in(content: bytes) -> TreeExit | None:
    lines = content.split(b"\n")
    try:
        return msgspec.json.decode(lines[1], type=TreeExit) if len(lines) > 2 else None
    except msgspec.DecodeError:
        return None


class ShimTrees:
    def __init__(self, directory: Path, watcher: Watcher) -> None:
        directory.mkdir(exist_ok=True)
        self._directory = directory
        self._watcher = watcher
        self._pool = ShimPool(directory / ".launching")
        # One object for each tree, so that all its holders know of its exit without the record.
        self._known = WeakValueDictionary[str, ShimTree]()
        # A short tree is removed soon after its holders are gone, and then need not be read again.
        self._recent = deque[ShimTree](maxlen=_RECENT_KEPT)
        self._boot = procfs.boot_id()

    async def open(self) -> None:
        await self._pool.wait_for_earlier_launches()
        for draft in self._directory.glob("*.draft"):
            draft.unlink()

    async def close(self) -> None:
        await self._pool.close()

    def find(self, name: str) -> ShimTree | None:
        if tree := self._known.get(name) or self._read(name):
            self._known[name] = tree
        return tree

    def roots(self) -> set[int]:
        names = (path.name for path in self._directory.glob("[!.]*") if path.suffix != ".draft")
        roots = set()
        for name in names:
            with contextlib.suppress(Unavailable):  # A newer release's shim is left alone.
                if (tree := self._read(name)) and (root := tree.root):
                    roots.add(root)
        return roots

    async def start(self, spec: TreeSpec) -> ShimTree:
        request = msgspec.structs.asdict(spec) | {
            "record": self._record(spec.name),
            "argv": list(spec.argv),
            "env": {**spec.env, TREE_VARIABLE: spec.name},
            "directory": str(spec.directory),
            "log": str(spec.log),
        }
        for _ in range(_LAUNCH_TRIES):
            try:
                await self._pool.launch(request)
            except OSError as error:
                kind = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else Unavailable
                problem = kind(f"A process could not be started: {error.strerror}.")
                raise exhaustion(error) or problem from None
            if tree := self.find(spec.name):
                self._recent.append(tree)
                return tree
        raise Exhausted("processes or memory")  # The spawner exits when it cannot fork.

    async def remove(self, name: str) -> None:
        path = self._record(name)
        await self._pool.settle(path)
        if tree := self.find(name):
            if tree.running:
                tree.stop()
            await tree.wait()
            self._known.pop(name, None)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def _read(self, name: str) -> ShimTree | None:
        try:
            return ShimTree(self._record(name), self._watcher, self._pool, self._boot)
        except FileNotFoundError:
            return None

    def _record(self, name: str) -> str:
        if not name or "/" in name or name.startswith(".") or name.endswith(".draft"):
            raise ValueError(f"{name!r} cannot name a process tree")
        return f"{self._directory}/{name}"
