"""Running installers and helpers, so that none outlives its job's wait or the agent."""

import asyncio
import codecs
import contextlib
import os
import sys
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path

from remora.api import Agent, Hold, JobFailure, Tree, TreeSpec, Unavailable, redact_urls

PROGRAMS = Path(__file__).with_name("programs")

# A tree outlives the agent, and a helper must not. The agent is the only writer of the lifeline
# FIFO, so the read returns when it dies. The shell then exits, and its shim kills the rest.
_EXIT_WITH_AGENT = (
    '(read -r _ <"$0"; kill $$) & "$@"; code=$?; kill $!; wait $! 2>/dev/null; exit $code'
)
_KEPT_CHARACTERS = 64 * 1024
_TAIL_LINES = 15
_TAIL_CHARACTERS = 4000


def program_command(name: str) -> tuple[str, ...]:
    """The command for one of `programs` that needs only the standard library."""
    return sys.executable, "-I", "-S", "-Xutf8", str(PROGRAMS / f"{name}.py")


class Commands:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.directory = agent.state_dir / "helpers"
        self.directory.mkdir(exist_ok=True)
        for leftover in self.directory.iterdir():
            leftover.unlink()
        self.lifeline = self.directory / "lifeline"
        os.mkfifo(self.lifeline)
        self._writer = os.open(self.lifeline, os.O_RDWR)

    def close(self) -> None:
        os.close(self._writer)

    async def end(self, name: str) -> None:
        await self._agent.trees.remove(name)
        (self.directory / name).unlink(missing_ok=True)


@contextlib.asynccontextmanager
async def holding(agent: Agent, owner: str, holds: Sequence[Hold]) -> AsyncIterator[None]:
    """Take `owner`'s holds for a block, and release them even if it is cancelled repeatedly."""
    try:
        await agent.holds.take(holds)  # Even if this is cancelled, its write goes through.
        yield
    finally:
        agent.spawn(release(agent, owner))


async def release(agent: Agent, owner: str) -> None:
    """Release an owner's holds, retrying while the disk is full."""
    while True:
        with contextlib.suppress(Unavailable):
            return await agent.holds.release([owner])
        await asyncio.sleep(1)


class BuildStep:
    """`remora.api.Step`: a working directory, and a callback for output."""

    def __init__(self, agent: Agent, directory: Path, output: Callable[[str], None]) -> None:
        self._agent = agent
        self._output = output
        self.directory = directory

    def say(self, text: str) -> None:
        self._output(redact_urls(text).removesuffix("\n") + "\n")

    async def run(
        self,
        what: str,
        *argv: str | Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        quiet: bool = False,
    ) -> str:
        commands = self._agent.require(Commands)
        name = f"helper-{uuid.uuid4().hex}"
        spec = TreeSpec(
            name=name,
            argv=["/bin/sh", "-c", _EXIT_WITH_AGENT, str(commands.lifeline), *map(str, argv)],
            env=self._agent.child_environment() if env is None else env,
            directory=cwd or self.directory,
            log=commands.directory / name,
            grace_seconds=1,
        )
        async with holding(self._agent, name, [Hold(self._agent.plugin, name, "helper")]):
            try:
                spec.log.touch()
                tree = await self._agent.trees.start(spec)
                output = ""
                async with contextlib.aclosing(self._follow(tree, spec.log)) as pieces:
                    async for lines in pieces:
                        output = (output + lines)[-_KEPT_CHARACTERS:]
                        if not quiet:
                            self.say(lines)
                ended = await tree.wait()
            finally:
                # Ended before we return, because the caller may remove what it writes to.
                await asyncio.shield(commands.end(name))
        if ended.code != 0:
            tail = "\n".join(redact_urls(output).strip().splitlines()[-_TAIL_LINES:])
            if ended.lost_log_bytes:
                tail += "\nThe agent's disk is full."
            cause = tail[-_TAIL_CHARACTERS:] or ended.detail or f"exit code {ended.code}."
            raise JobFailure(f"{what} failed:" + ("\n" if "\n" in cause else " ") + cause)
        return output

    async def _follow(self, tree: Tree, log: Path) -> AsyncGenerator[str]:
        """Yield whole lines, so that no URL is split before its credentials are hidden."""
        changed = asyncio.Event()
        ended = asyncio.ensure_future(tree.wait())
        ended.add_done_callback(lambda _: changed.set())
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        rest, last_round = "", False
        try:
            with log.open("rb") as file, self._agent.watch(log, changed):
                while not last_round:
                    last_round = ended.done()
                    changed.clear()
                    while data := file.read(_KEPT_CHARACTERS):
                        lines, newline, rest = (rest + decoder.decode(data)).rpartition("\n")
                        if len(rest) > _KEPT_CHARACTERS:
                            lines, newline, rest = lines + newline + rest, "\n", ""
                        if newline:
                            yield lines + newline
                        await asyncio.sleep(0)
                    if not last_round:
                        await changed.wait()
        finally:
            ended.cancel()
        if rest:
            yield rest
