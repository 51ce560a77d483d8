"""Finding the built UI that the wheel of the node's Ray ships."""

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE

from remora.api import Agent, NotSupported, Unavailable
from remora.api.provisional import child_process

_FIND_SECONDS = 20
_FIND_RAY = """
import importlib.metadata, importlib.util
print(importlib.metadata.version("ray"), importlib.util.find_spec("ray").origin, sep="\\0", end="")
"""


@dataclass(frozen=True)
class Build:
    version: tuple[int, ...]
    index: str
    files: dict[str, Path]
    """By the URL that the index has for each."""


async def find_build(agent: Agent) -> Build:
    """Its errors name no path, because they are shown without the token."""
    python, env = agent.ray_python, agent.child_environment()
    try:
        async with child_process(
            python, "-c", _FIND_RAY, env=env, cwd="/", stdout=PIPE, stderr=DEVNULL
        ) as process:
            output, _ = await asyncio.wait_for(process.communicate(), _FIND_SECONDS)
    except OSError as error:
        cause = error.strerror or "it does not answer"
        raise Unavailable(f"The agent's --ray-python cannot be run: {cause}.") from None
    # A sitecustomize module may have printed lines of its own.
    found = re.search(r"^([0-9]+)\.([0-9]+).*\0(.+)", output.decode(errors="replace"), re.M)
    if found is None:
        raise NotSupported(
            "Ray's UI is part of Ray, and the agent's --ray-python has no Ray; name one that has."
        )
    directory = Path(found[3]).parent / "dashboard/client/build"
    return await asyncio.to_thread(_read, directory, (int(found[1]), int(found[2])))


def _read(directory: Path, version: tuple[int, ...]) -> Build:
    try:
        index = (directory / "index.html").read_text(encoding="utf-8")
    except OSError:
        raise NotSupported(
            "This node's Ray came without its built UI (dashboard/client/build). "
            "The wheel on PyPI has it."
        ) from None
    files = {str(p.relative_to(directory)): p for p in directory.rglob("*") if p.is_file()}
    return Build(version, index, files)
