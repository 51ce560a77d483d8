"""Finding an environment on top of the job's interpreter in the cache, or building it."""

import asyncio
from dataclasses import dataclass, replace
from pathlib import Path

from remora.api import Agent, Setup, Step
from remora_plugins.runtime_env import files
from remora_plugins.runtime_env.python import pip_settings, uv_settings
from remora_plugins.runtime_env.python.conda_description import Description
from remora_plugins.runtime_env.python.conda_program import conda_settings, create_with_conda
from remora_plugins.runtime_env.python.installation import Inputs, Installation, InstallSpec
from remora_plugins.runtime_env.python.interpreter import Interpreter
from remora_plugins.runtime_env.python.requirements import Requirements

__all__ = ["Environment", "InstallSpec", "environment"]

# With these, an installer would take the job's own modules for installed packages.
_HIDDEN = ("PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX")


@dataclass(frozen=True)
class Environment:
    directory: Path
    digest: str
    uses_working_dir: bool


async def environment(
    agent: Agent, wanted: InstallSpec, setup: Setup, conda: Description | None = None
) -> Environment:
    """With `conda`, the packages go into that environment in place of a virtual one."""
    base = await agent.require(Interpreter).base(setup)
    env = {name: value for name, value in setup.env.items() if name not in _HIDDEN}
    root = setup.working_dir.directory if setup.working_dir else None

    def read(root: Path | None) -> Inputs:
        found = Requirements(wanted.lines, wanted.options, env, root)
        for_pip = pip_settings.configured(env, base.prefix)
        found.note("--find-links", for_pip.get("find-links", ()))
        if wanted.installer == "pip":
            for name in ("requirement", "constraint"):
                found.note(f"--{name}", for_pip.get(name, ()))
            return Inputs(found, for_pip, {})
        found.note("--find-links", filter(None, env.get("UV_FIND_LINKS", "").split(",")))
        directory = root if root and found.uses_root else agent.state_dir
        return Inputs(found, for_pip, uv_settings.configured(env, directory))

    def digest_of(inputs: Inputs) -> str:
        layered_on = (str(agent.ray_python), base.version, base.packages())
        # Keys are stored: if this shape changed, an upgrade would build every environment again.
        always: tuple[object, ...] = (wanted, inputs.requirements.digest(), inputs.pip, {})
        for_conda = conda and (conda.for_conda(), conda_settings(env))
        if_given = filter(None, (inputs.uv, for_conda, conda and conda.env))
        return files.digest_of(*always, layered_on, *if_given)

    inputs = await asyncio.to_thread(read, root)
    digest = await asyncio.to_thread(digest_of, inputs)

    async def fill(step: Step) -> None:
        found = inputs
        if root and found.requirements.builds_in_root:
            # Builds write into their project, and an editable install needs it to stay.
            copy = step.directory / "working_dir"
            await step.run("Copying the working_dir", "cp", "-a", "--reflink=auto", root, copy)
            found = replace(await asyncio.to_thread(read, copy), uv=inputs.uv)
        installation = Installation(agent, step, base, wanted, found)
        if conda is None:
            await installation.make_virtual_environment()
        else:
            await create_with_conda(agent, step, base, conda, env)
            await installation.complete_conda_environment(conda.env)

    kind, named = ("conda", conda.packages) if conda else (wanted.installer, [])
    entry = await setup.cached(f"{kind}-{digest}", ", ".join([*named, *wanted.lines]), fill)
    return Environment(entry / "env", digest, inputs.requirements.uses_root)
