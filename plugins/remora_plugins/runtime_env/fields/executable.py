"""`py_executable`."""

import shlex
import shutil
from pathlib import Path

from remora.api import Agent, BadRequest, Job, JobFailure, RuntimeEnvField, Setup, Step
from remora_plugins.runtime_env.fields.variables import prepend_path
from remora_plugins.runtime_env.python.interpreter import UPGRADE_RAY, Interpreter

# It takes itself off the PATH, because the command may well call `python` in turn.
_SCRIPT = """#!/bin/bash -p
PATH=${{PATH/"${{0%/*}}:"/}}
exec {command} "$@"
"""


async def _accept(agent: Agent, command: str, job: Job) -> None:
    try:
        shlex.split(command)
    except ValueError as error:
        raise BadRequest(f"The runtime_env's py_executable is not a command: {error}.") from None
    if "\0" in command:
        raise BadRequest("The runtime_env's py_executable contains a NUL character.")


async def _set_up(agent: Agent, command: str, setup: Setup) -> None:
    if not command.strip():
        del setup.for_workers["py_executable"]
        return
    program, *arguments = shlex.split(command)
    located = str(setup.directory / program) if "/" in program else program
    is_literal = not any(character in program for character in "$~=")
    if is_literal and not shutil.which(located, path=setup.env.get("PATH")):
        raise JobFailure(f"The node {agent.node_name} has no program {program[:200]!r}.")
    # A command such as `uv run` or a profiler is meant for workers, and is no `python`.
    if not arguments or Path(program).name.startswith("python"):

        async def fill(step: Step) -> None:
            for name in ("python", "python3"):
                (step.directory / name).write_text(_SCRIPT.format(command=command))
                (step.directory / name).chmod(0o755)

        scripts = await setup.cached(f"py_executable {command}", command, fill)
        prepend_path(setup.env, "PATH", scripts)
    interpreter = agent.require(Interpreter)
    if setup.ray_address and (await interpreter.base(setup)).ray_lacks_py_executable():
        setup.say(f"This Ray's workers ignore py_executable; for them to use it, {UPGRADE_RAY}.")


FIELDS = [RuntimeEnvField("py_executable", str, _accept, _set_up, order=50)]
