"""Running `remora` in ways that `AgentProcess.cli` does not: in the background, or set up oddly."""

import asyncio
import contextlib
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

REMORA = (Path(sys.executable).with_name("remora"),)


def variables(agent, **changes):
    """Return a client's environment. None removes a variable."""
    merged = agent.environment() | {"REMORA_ADDRESS": agent.url} | changes
    return {name: value for name, value in merged.items() if value is not None}


def run(agent, *arguments, **changes):
    command, env = [*REMORA, *arguments], variables(agent, **changes)
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)


async def json_of(agent, *arguments, **options):
    done = await agent.cli(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_refused(done, *causes):
    """Check for a failure that names its cause, and is no crash."""
    assert done.returncode != 0, done.stdout
    assert "Traceback" not in done.stderr, done.stderr
    assert all(cause in done.stderr for cause in causes), done.stderr


@contextlib.asynccontextmanager
async def in_background(command, env):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(*command, env=env, **pipes)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


def started(agent, *arguments):
    return in_background([*REMORA, *arguments], variables(agent))


def on_terminal(agent, *arguments, columns=100):
    """Return all that a command writes to a terminal."""
    ours, theirs = pty.openpty()
    env, output = variables(agent, COLUMNS=str(columns)), b""
    with subprocess.Popen([*REMORA, *arguments], env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with contextlib.suppress(OSError):  # EIO, once the command has ended.
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    return output.decode()
