"""`env_vars`."""

import re
from collections.abc import Mapping
from typing import Any

from remora.api import Agent, BadRequest, Job, JobFailure, RuntimeEnvField, Setup

# Linux takes at most 128 KiB in one variable: its name, its value, "=" and a final NUL.
_MAX_BYTES = 128 * 1024 - 2
REFERENCE = re.compile(r"\$(?:(\w+)|\{([^}]{0,256})\})", re.ASCII)
_DROPPED_IF_UNSET = re.compile(r"\$\{[A-Z0-9_]+\}")


def expand(text: str, env: Mapping[str, str]) -> str:
    """Replace `$NAME` and `${NAME}`. A name that is not set stays as it is written."""
    if (
        sum(len(env.get(bare or braced, "")) for bare, braced in REFERENCE.findall(text))
        > _MAX_BYTES
    ):
        raise JobFailure(f"A value grows past {_MAX_BYTES} bytes when its variables are expanded.")
    return REFERENCE.sub(lambda match: env.get(match[1] or match[2], match[0]), text)


def prepend_path(env: dict[str, str], variable: str, *directories: object) -> None:
    parts = [*map(str, directories), env.get(variable, "")]
    env[variable] = ":".join(part for part in parts if part)


async def _accept(agent: Agent, variables: dict[str, object], job: Job) -> None:
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name:
            raise BadRequest(f"The runtime_env's env_vars cannot have the name {name[:80]!r}.")
        # Not left to the field's type, whose error would not say which variable it is.
        if not isinstance(value, str):
            raise BadRequest(
                f"The runtime_env's env_vars need text for {name[:80]!r}; put its value in quotes."
            )
        if "\0" in value:
            raise BadRequest(
                f"The runtime_env's env_vars have a NUL in the value of {name[:80]!r}."
            )


async def _set_up(agent: Agent, variables: dict[str, str], setup: Setup) -> None:
    # Ray's workers expand them in the order of their names, and the driver should agree.
    for name, value in sorted(variables.items()):
        setup.env[name] = _DROPPED_IF_UNSET.sub("", expand(value, setup.env))
        if len(f"{name}{setup.env[name]}".encode(errors="replace")) > _MAX_BYTES:
            raise JobFailure(f"{name[:80]} is longer than {_MAX_BYTES} bytes once it is expanded.")
    if setup.ray_address is None:
        # Workers inherit these from the job, with what later fields put in front.
        setup.for_workers["env_vars"] = {
            name: setup.env[name] for name in variables if name not in ("PATH", "PYTHONPATH")
        }


FIELDS = [RuntimeEnvField("env_vars", dict[str, Any], _accept, _set_up, order=10)]
