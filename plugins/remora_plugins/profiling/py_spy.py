"""Running py-spy. It pauses a process with ptrace, so the kernel resumes that if py-spy dies."""

import asyncio
import contextlib
import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from remora.api import Agent, Conflict, NotSupported, RemoraError, TooLarge, Unavailable
from remora.api.provisional import Inspector, ThreadStack, child_process, exhaustion
from remora_plugins.profiling.permissions import permission_advice
from remora_plugins.profiling.settings import ProfilingSettings

_DUMPS_AT_ONCE = 4
_RECORDINGS_AT_ONCE = 2
_DUMP_SECONDS = 10
_SECONDS_TO_WRITE = 20
_LARGEST_PROFILE_BYTES = 16 * 2**20


class PySpyFailure(RemoraError):
    code = "py_spy_failed"


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int


class _Thread(msgspec.Struct):
    thread_id: int
    os_thread_id: int | None
    thread_name: str | None
    active: bool
    owns_gil: bool
    frames: list[_Frame]

    def stack(self) -> ThreadStack:
        return ThreadStack(
            id=self.os_thread_id or self.thread_id,
            name=self.thread_name,
            state=("active" if self.active else "idle") + "+gil" * self.owns_gil,
            frames=[f"{frame.name} ({frame.filename}:{frame.line})" for frame in self.frames],
        )


class PySpy:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._dumps = asyncio.Semaphore(_DUMPS_AT_ONCE)
        self._recordings = asyncio.Semaphore(_RECORDINGS_AT_ONCE)

    async def threads(self, pid: int) -> list[ThreadStack]:
        """Return a process's stacks, the main thread's first."""
        dump = await self.dump(pid, ["--json"])
        try:
            threads = msgspec.json.decode(dump, type=list[_Thread])
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise PySpyFailure(f"py-spy's output is not understood: {error}.") from None
        return sorted((thread.stack() for thread in threads), key=lambda s: (s.id != pid, s.id))

    async def dump(self, pid: int, flags: Sequence[str]) -> bytes:
        async with self._dumps:
            if "--native" in flags:
                return await self._run(pid, ["dump", *flags], _DUMP_SECONDS)
            # A process cannot be paused if it is stopped, has a debugger, or is stuck in the
            # kernel. Its memory can still be read.
            with contextlib.suppress(PySpyFailure, NotSupported):
                return await self._run(pid, ["dump", *flags], _DUMP_SECONDS / 2)
            return await self._run(pid, ["dump", "--nonblocking", *flags], _DUMP_SECONDS / 2)

    async def record(self, pid: int, seconds: int, format: str, flags: Sequence[str]) -> bytes:
        if self._recordings.locked():
            raise Unavailable(f"This node records at most {_RECORDINGS_AT_ONCE} profiles at once.")
        # Pausing it 100 times a second would slow the process, and only native frames need that.
        pausing = [] if "--native" in flags else ["--nonblocking"]
        async with self._recordings:
            with tempfile.TemporaryFile() as output:
                options = [f"--duration={seconds}", f"--format={format}", *pausing, *flags]
                arguments = ["record", *options, f"--output=/dev/fd/{output.fileno()}"]
                await self._run(pid, arguments, seconds + _SECONDS_TO_WRITE, output.fileno())
                profile = await asyncio.to_thread(output.read, _LARGEST_PROFILE_BYTES + 1)
        if len(profile) > _LARGEST_PROFILE_BYTES:
            raise TooLarge("The profile is larger than 16 MiB; ask for a shorter one.")
        return profile

    async def _run(self, pid: int, arguments: Sequence[str], limit: float, *files: int) -> bytes:
        program = self._program()
        # Checked after any wait for a turn, in which the id could have passed to a stranger.
        await self._agent.require(Inspector).check_process(pid)
        pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
        try:
            async with (
                child_process(
                    program, *arguments, f"--pid={pid}", env={}, pass_fds=files, **pipes
                ) as process,
                asyncio.timeout(limit),
            ):
                output, errors = await process.communicate()
        except TimeoutError:
            raise PySpyFailure(f"py-spy did not finish within {limit:g} s.") from None
        except OSError as error:
            raise exhaustion(error) or self._cannot_run(program, error) from None
        if process.returncode == 0:
            return output
        raise self._failure(program, pid, errors.decode(errors="replace"))

    def _cannot_run(self, program: str, error: OSError) -> NotSupported:
        problem = f"{program} cannot be run on the node {self._agent.node_name!r}: {error.strerror}"
        if error.errno == errno.EPERM:
            advice = "If it has CAP_SYS_PTRACE, the agent's container or unit must allow that too."
        else:
            advice = "Install py-spy for this machine, on a file system that allows programs."
        return NotSupported(f"{problem}. {advice}")

    def _failure(self, program: str, pid: int, errors: str) -> RemoraError:
        if "permission denied" in errors.lower() or "not permitted" in errors:
            problem = f"py-spy may not trace this process on the node {self._agent.node_name!r}"
            return NotSupported(f"{problem}: {permission_advice(program, pid)}")
        if "No stack counts found" in errors:
            return Conflict(
                'The process was idle all the time. To see where, tick "Idle" or add idle=1.'
            )
        cause = " ".join(errors.removeprefix("Error: ").split())[:300].rstrip(".")
        return PySpyFailure(f"py-spy cannot read the process {pid}: {cause or 'it was killed'}.")

    def _program(self) -> str:
        chosen = self._agent.settings(ProfilingSettings).py_spy
        beside = [str(Path(python).parent) for python in (sys.executable, self._agent.ray_python)]
        path = os.pathsep.join([*beside, os.environ.get("PATH", os.defpath)])
        if program := shutil.which(chosen or "py-spy", path=path):
            return program
        node = f"the node {self._agent.node_name!r}"
        if chosen:
            raise NotSupported(f"On {node}, [profiling] py_spy is {chosen!r}, which is no program.")
        raise NotSupported(
            f"py-spy is not installed on {node}. Run `pip install py-spy` there, in Remora's "
            "environment or in Ray's; the agent needs no restart."
        )
