"""Building a virtual environment on top of the job's interpreter."""

import asyncio
import importlib.util
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from remora.api import Agent, JobFailure, Setup, Step
from remora.api.provisional import remove_tree
from remora_plugins.runtime_env import files
from remora_plugins.runtime_env.python import pip_settings
from remora_plugins.runtime_env.python.interpreter import LAYER, Base, Interpreter
from remora_plugins.runtime_env.python.requirements import Requirements
from remora_plugins.runtime_env.settings import RuntimeEnvSettings

# With these, an installer would take the job's own modules for installed packages.
_HIDDEN = ("PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX")
_QUIET = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_INPUT": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
}


@dataclass(frozen=True)
class Wanted:
    installer: Literal["pip", "uv"]
    lines: list[str]
    options: list[str]
    check: bool = False
    installer_version: str | None = None


@dataclass(frozen=True)
class Environment:
    directory: Path
    digest: str
    uses_working_dir: bool


async def environment(agent: Agent, wanted: Wanted, setup: Setup) -> Environment:
    base = await agent.require(Interpreter).base(setup)
    env = {name: value for name, value in setup.env.items() if name not in _HIDDEN}
    root = setup.working_dir.directory if setup.working_dir else None

    def read() -> tuple[Requirements, pip_settings.Options, str]:
        found = Requirements(wanted.lines, wanted.options, env, root)
        settings = pip_settings.configured(env, agent.ray_python)
        own = {name: value for name, value in env.items() if name.startswith("UV_")}
        found.note_links(settings.get("find-links", ()))
        found.note_links(filter(None, own.get("UV_FIND_LINKS", "").split(",")))
        layered_on = (str(agent.ray_python), base.version, base.packages())
        return found, settings, files.digest_of(wanted, found.digest(), settings, own, layered_on)

    requirements, settings, digest = await asyncio.to_thread(read)

    async def fill(step: Step) -> None:
        found = requirements
        if root and found.builds_in_root:
            # Builds write into their project, and an editable install needs it to stay.
            copy = step.directory / "working_dir"
            await step.run("Copying the working_dir", "cp", "-a", "--reflink=auto", root, copy)
            found = await asyncio.to_thread(Requirements, wanted.lines, wanted.options, env, copy)
        await _Installation(agent, step, base, wanted, found, settings).run()

    entry = await setup.cached(f"{wanted.installer}-{digest}", ", ".join(wanted.lines), fill)
    return Environment(entry / "env", digest, requirements.uses_root)


class _Installation:
    def __init__(
        self,
        agent: Agent,
        step: Step,
        base: Base,
        wanted: Wanted,
        requirements: Requirements,
        settings: pip_settings.Options,
    ) -> None:
        self._agent = agent
        self._step = step
        self._base = base
        self._wanted = wanted
        self._requirements = requirements
        self._settings = settings
        self._directory = step.directory / "env"
        self._python = self._directory / "bin" / "python"
        self._scratch = step.directory / "scratch"
        self._env = {**_QUIET, **requirements.env, "TMPDIR": str(self._scratch)}
        # An installer's own cache would grow outside ours, and may miss a rebuilt wheel.
        if not any("cache-dir" in option for option in wanted.options):
            for tool, switch in (("PIP", "PIP_NO_CACHE_DIR"), ("UV", "UV_NO_CACHE")):
                if f"{tool}_CACHE_DIR" not in self._env:
                    self._env[switch] = "1"

    async def run(self) -> None:
        self._scratch.mkdir()
        listing = self._scratch / "remora-requirements.txt"
        listing.write_text("\n".join(self._requirements.lines), errors="replace")
        await self._layer("create", "Creating the environment")
        tool, options = await (
            self._for_pip() if self._wanted.installer == "pip" else self._for_uv()
        )
        named = ["-r", str(listing)] if self._requirements.lines else []
        await self._call(tool, "install", *named, *self._requirements.arguments, *options)
        if self._wanted.check:
            await self._call(tool, "check")
        await self._layer("finish", "Checking the environment")
        await remove_tree(self._agent, self._scratch)

    async def _for_pip(self) -> tuple[list[str], list[str]]:
        options, version = self._requirements.options, self._wanted.installer_version
        if version:
            await self._call(await self._pip(), "install", f"pip{version}", *options)
            return [str(self._python), "-m", "pip"], options
        uv = self._agent.settings(RuntimeEnvSettings).use_uv and self._find_uv()
        shared = pip_settings.parse(options, self._settings)
        in_files = self._requirements.options_in_files
        if uv and shared is not None and (translated := pip_settings.for_uv(shared, in_files)):
            options, variables = translated
            self._env |= variables
            return await self._uv(uv), options
        return await self._pip(), options

    async def _for_uv(self) -> tuple[list[str], list[str]]:
        options, version = self._requirements.options, self._wanted.installer_version
        uv, pip_knows_them = self._find_uv(), pip_settings.parse(options, {}) is not None
        if not (uv or version) and pip_knows_them:
            return await self._pip(), options
        if uv and version:
            present = await self._step.run("Starting uv", uv, "--version", quiet=True)
            uv = uv if present.split()[1:2] == [version.removeprefix("==").strip()] else None
        if not uv:
            usable = options if pip_knows_them else []
            await self._call(await self._pip(), "install", "-I", f"uv{version or ''}", *usable)
        return await self._uv(uv or str(self._python.with_name("uv"))), options

    def _find_uv(self) -> str | None:
        path = f"{self._env.get('PATH', os.defpath)}:{Path(sys.executable).parent}"
        return shutil.which("uv", path=path)

    async def _uv(self, uv: str) -> list[str]:
        await self._layer("stand_in", "Creating the environment")
        self._env |= {"UV_PYTHON": str(self._python), "VIRTUAL_ENV": str(self._directory)}
        return [uv, "pip"]

    async def _pip(self) -> list[str]:
        if not self._base.has("pip"):
            if importlib.util.find_spec("pip"):
                return [sys.executable, "-P", "-m", "pip", "--python", str(self._python)]
            try:
                await self._step.run("ensurepip", self._python, "-m", "ensurepip", quiet=True)
            except JobFailure:
                raise JobFailure(
                    f"No installer for this is on the node {self._agent.node_name}; install uv, "
                    "or pip for the agent or for the job's interpreter."
                ) from None
        return [str(self._python), "-m", "pip"]

    async def _call(self, tool: list[str], command: str, *arguments: str) -> None:
        what = f"{'pip' if '-m' in tool else 'uv pip'} {command}"
        cwd = self._requirements.root if self._requirements.uses_root else self._scratch
        await self._step.run(what, *tool, command, *arguments, env=self._env, cwd=cwd)

    async def _layer(self, command: str, what: str) -> None:
        await self._step.run(
            what, self._agent.ray_python, LAYER, command, self._directory, quiet=True
        )
