"""Running pip or uv on one new environment."""

import asyncio
import importlib.util
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from remora.api import Agent, JobFailure, Step, remove_tree
from remora_plugins.runtime_env.python import pip_settings, uv_for_pip, uv_settings
from remora_plugins.runtime_env.python.conda_activation import activated
from remora_plugins.runtime_env.python.interpreter import LAYER, BasePython
from remora_plugins.runtime_env.python.requirements import Requirements
from remora_plugins.runtime_env.settings import RuntimeEnvSettings

_QUIET = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore"}


@dataclass(frozen=True)
class InstallSpec:
    installer: Literal["pip", "uv"]
    lines: list[str]
    options: list[str]
    check: bool = False
    installer_version: str | None = None


@dataclass(frozen=True)
class Inputs:
    """What was found on this node about an `InstallSpec`."""

    requirements: Requirements
    pip: pip_settings.Options
    uv: uv_settings.UvSettings


class Installation:
    def __init__(
        self, agent: Agent, step: Step, base: BasePython, wanted: InstallSpec, inputs: Inputs
    ) -> None:
        self._agent = agent
        self._step = step
        self._base = base
        self._wanted = wanted
        self._inputs = inputs
        self._requirements = inputs.requirements
        self._directory = step.directory / "env"
        self._python = self._directory / "bin" / "python"
        self._scratch = step.directory / "scratch"
        self._scratch.mkdir()

    async def make_virtual_environment(self) -> None:
        await self._layer("create")
        if self._wanted.installer == "uv":
            await self._install_uv_field()
        elif not await self._try_uv():
            await self._install_with_pip(self._requirements.env)
        await self._finish()

    async def complete_conda_environment(self, variables: Mapping[str, str]) -> None:
        await self._layer("attach")
        if self._wanted.lines:
            # Outside a virtual environment, pip would clone an editable into where it runs.
            clones = {"PIP_SRC": str(self._directory / "src")}
            env, prefix = clones | self._requirements.env, self._directory
            # Builds use the compilers and libraries that conda has just installed.
            active = await activated(self._step, env, prefix, str(prefix), variables)
            await self._install_with_pip(active)
        await self._finish()

    async def _try_uv(self) -> bool:
        """Install a `pip` field with uv. If that is not done, leave a new environment for pip."""
        found, uv = self._requirements, self._find_uv()
        is_allowed = self._agent.settings(RuntimeEnvSettings).use_uv
        if not (uv and is_allowed) or self._wanted.installer_version:
            return False
        plan = await asyncio.to_thread(uv_for_pip.translate, found, self._inputs.pip)
        if plan is None:
            return False
        arguments = [*self._listing("-r", found.packages), *self._listing("-c", found.constraints)]
        env = uv_for_pip.without_uv_settings(found.env) | plan.variables
        try:
            await self._install_with_uv(uv, [*arguments, *plan.arguments], env)
        except JobFailure:
            reason: str | None = "uv failed"
        else:
            # Imported here, because `packaging` would cost every idle agent memory.
            from remora_plugins.runtime_env.python.uv_result import difference_from_pip

            [site] = self._directory.glob("lib/*/site-packages")
            reason = await asyncio.to_thread(difference_from_pip, site, self._base.release)
        if reason:
            self._step.say(f"{reason}, so pip starts afresh.")
            if not await remove_tree(self._agent, self._directory):
                raise JobFailure("What uv had installed could not be removed.")
            await self._layer("create")
        return reason is None

    async def _install_uv_field(self) -> None:
        found, version, uv = self._requirements, self._wanted.installer_version, self._find_uv()
        needs = uv_settings.only_for_uv(found, self._inputs.uv)
        if version:
            needs.append("uv_version")
        if not (uv or needs):
            self._step.say(f"The node {self._agent.node_name} has no uv, so pip installs this.")
            env = uv_settings.environment_for_pip(found, self._inputs.uv, self._inputs.pip)
            await self._install_with_pip(env)
            return
        if uv and version:
            present = await self._step.run("Starting uv", uv, "--version", quiet=True)
            uv = uv if present.split()[1:2] == [version.removeprefix("==").strip()] else None
        uv = uv or await self._fetch_uv(f"uv{version or ''}", needs)
        # Not every uv reads a quoted path in a file.
        lines = [line for line in found.lines if line not in found.as_arguments]
        paths = [word for words in found.as_arguments.values() for word in words]
        arguments = [*self._listing("-r", lines), *paths, *found.options]
        await self._install_with_uv(uv, arguments, found.env)

    async def _fetch_uv(self, requirement: str, needs: list[str]) -> str:
        options, env = self._requirements.options, self._requirements.env
        usable = options if pip_settings.parse(options, {}) is not None else []
        try:
            await self._call(await self._pip(), ["install", "-I", requirement, *usable], env)
        except JobFailure as error:
            raise JobFailure(
                f"The node {self._agent.node_name} lacks {requirement}, which is needed for "
                f"{', '.join(needs)}; install it there. {error}"
            ) from None
        return str(self._python.with_name("uv"))

    async def _install_with_pip(self, env: Mapping[str, str]) -> None:
        pip, options = await self._pip(), self._requirements.options
        if version := self._wanted.installer_version:
            await self._call(pip, ["install", f"pip{version}", *options], env)
            pip = [str(self._python), "-m", "pip"]
        await self._install(pip, [*self._listing("-r", self._requirements.lines), *options], env)

    async def _install_with_uv(self, uv: str, arguments: list[str], env: dict[str, str]) -> None:
        await self._layer("stand_in")
        target = {"UV_PYTHON": str(self._python), "VIRTUAL_ENV": str(self._directory)}
        await self._install([uv, "pip"], arguments, env | target)

    async def _install(self, tool: list[str], arguments: list[str], env: Mapping[str, str]) -> None:
        await self._call(tool, ["install", *arguments], env)
        if self._wanted.check:
            await self._call(tool, ["check", *{"--no-config"}.intersection(arguments)], env)

    async def _finish(self) -> None:
        await self._layer("finish", "Checking the environment")
        await remove_tree(self._agent, self._scratch)

    def _listing(self, option: str, lines: Sequence[str]) -> list[str]:
        path = self._scratch / f"remora-{'requirements' if option == '-r' else 'constraints'}.txt"
        path.write_text("\n".join(lines), errors="replace")
        return [option, str(path)] if lines else []

    def _find_uv(self) -> str | None:
        path = f"{self._requirements.env.get('PATH', os.defpath)}:{Path(sys.executable).parent}"
        return shutil.which("uv", path=path)

    async def _pip(self) -> list[str]:
        if not (self._base.has("pip") or any(self._directory.glob("lib/*/site-packages/pip"))):
            if importlib.util.find_spec("pip"):
                return [sys.executable, "-P", "-m", "pip", "--python", str(self._python)]
            try:
                await self._step.run("ensurepip", self._python, "-m", "ensurepip", quiet=True)
            except JobFailure:
                raise JobFailure(
                    f"This needs pip, and the node {self._agent.node_name} has none; install it "
                    f"for {self._agent.ray_python}."
                ) from None
        return [str(self._python), "-m", "pip"]

    async def _call(self, tool: list[str], arguments: list[str], env: Mapping[str, str]) -> None:
        env = {**_QUIET, **env, "TMPDIR": str(self._scratch)}
        # Nobody can answer a prompt, but pip asks keyring only if it may prompt.
        if not (self._base.has("keyring") or shutil.which("keyring", path=env.get("PATH"))):
            env.setdefault("PIP_NO_INPUT", "1")
        # An installer's own cache would grow outside ours, and may miss a rebuilt wheel.
        if not any("cache-dir" in argument for argument in arguments):
            for name, switch in (("PIP", "PIP_NO_CACHE_DIR"), ("UV", "UV_NO_CACHE")):
                if f"{name}_CACHE_DIR" not in env:
                    env[switch] = "1"
        what = f"{'pip' if '-m' in tool else 'uv pip'} {arguments[0]}"
        cwd = self._requirements.root if self._requirements.uses_root else self._scratch
        await self._step.run(what, *tool, *arguments, env=env, cwd=cwd)

    async def _layer(self, command: str, what: str = "Creating the environment") -> None:
        await self._step.run(
            what, self._agent.ray_python, LAYER, command, self._directory, quiet=True
        )
