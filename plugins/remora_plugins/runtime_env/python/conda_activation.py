"""Activating a conda environment. conda itself takes a second, and need not be on the PATH."""

import json
import os
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path

from remora.api import Step
from remora_plugins.runtime_env.fields.variables import prepend_path

_SET_BY_SHELL = ("_", "PWD", "OLDPWD", "SHLVL")


async def activated(
    step: Step, env: Mapping[str, str], prefix: Path, name: str, variables: Mapping[str, str]
) -> dict[str, str]:
    """Return what `env` becomes in the environment at `prefix`, which has `variables`."""
    active = {**env, "CONDA_PREFIX": str(prefix), "CONDA_DEFAULT_ENV": name}
    prepend_path(active, "PATH", prefix / "bin")
    if (state := prefix / "conda-meta" / "state").is_file():
        active |= json.loads(state.read_bytes()).get("env_vars", {})
    active |= variables
    scripts = sorted(prefix.glob("etc/conda/activate.d/*.sh"))
    return await _after_scripts(step, active, scripts) if scripts else active


async def _after_scripts(step: Step, env: dict[str, str], scripts: list[Path]) -> dict[str, str]:
    """Take over what the scripts change, and nothing that a shell changes by starting."""
    with tempfile.NamedTemporaryFile() as first, tempfile.NamedTemporaryFile() as last:
        # No loop, whose variable might be one of the job's.
        lines = [
            f"/usr/bin/env -0 >{shlex.quote(first.name)}",
            *(shlex.join([".", str(script)]) for script in scripts),
            f"/usr/bin/env -0 >{shlex.quote(last.name)}",
        ]
        await step.run("Activating it", "/bin/bash", "-pc", "\n".join(lines), env=env)
        before, after = _variables(first.read()), _variables(last.read())
    if not after:
        return env  # A script has ended the shell.
    kept = {name: text for name, text in env.items() if name in after or name not in before}
    return kept | dict(after.items() - before.items())


def _variables(listing: bytes) -> dict[str, str]:
    pairs = (os.fsdecode(pair).partition("=") for pair in listing.split(b"\0") if pair)
    return {name: value for name, _, value in pairs if name not in _SET_BY_SHELL}
