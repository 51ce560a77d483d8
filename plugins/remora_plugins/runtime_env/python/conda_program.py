"""Creating an environment with conda, mamba or micromamba."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec

from remora.api import Agent, JobFailure, Step
from remora_plugins.runtime_env import files
from remora_plugins.runtime_env.python.conda_description import Description
from remora_plugins.runtime_env.python.interpreter import BasePython
from remora_plugins.runtime_env.python.pip_settings import home

_VARIABLES = {
    "CONDA_ALWAYS_YES": "true",
    "MAMBA_ALWAYS_YES": "true",
    # The cache removes environments without telling conda, whose list of them would only grow.
    "CONDA_REGISTER_ENVS": "false",
}


def conda_settings(env: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Return the user's variables and the digests of the user's files, which may name channels."""
    variables = {name: text for name, text in env.items() if name.startswith(("CONDA", "MAMBA"))}
    paths = [f"{home(env)}/{name}" for name in (".condarc", ".mambarc")]
    paths += [env.get("CONDARC", ""), env.get("MAMBARC", "")]
    readable = (path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK))
    return variables, [files.file_digest(Path(path)) for path in readable]


async def create_with_conda(
    agent: Agent, step: Step, base: BasePython, description: Description, env: Mapping[str, str]
) -> None:
    """Create `env` in the step's directory, with a Python that the node's Ray runs on."""
    program = _find_program(env)
    if program is None:
        raise JobFailure(
            f"The node {agent.node_name} has no conda, mamba or micromamba. Put one on the "
            "agent's PATH, or set CONDA_EXE or MAMBA_EXE to it."
        )
    release = base.release[:2] if base.ray_accepts_other_patch() else base.release
    python = ".".join(map(str, release))
    # In a file, because a channel's URL may hold a token. JSON is YAML too.
    file = step.directory / "environment.yml"
    file.write_bytes(msgspec.json.encode(description.for_conda(f"python={python}")))
    # Two of these at once can damage the package cache that they share.
    one_at_a_time = ("flock", "--close", step.directory.parent)
    create = (program, "env", "create", "--file", file, "--prefix", step.directory / "env")
    what = f"{Path(program).name} env create, with python={python} for the node's Ray,"
    await step.run(what, *one_at_a_time, *create, env={**env, **_VARIABLES})
    file.unlink()


def _find_program(env: Mapping[str, str]) -> str | None:
    rays = [f"{env['RAY_CONDA_HOME']}/bin/conda"] if env.get("RAY_CONDA_HOME") else []
    named = [*rays, *filter(None, map(env.get, ("CONDA_EXE", "MAMBA_EXE")))]
    names = (*named, "conda", "mamba", "micromamba")
    return next(filter(None, (shutil.which(name, path=env.get("PATH")) for name in names)), None)
