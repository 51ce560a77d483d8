"""What the job's interpreter has installed, and so what its Ray can do."""

import os
import re
from pathlib import Path

import msgspec

from remora.api import Agent, Step
from remora_plugins.runtime_env import files
from remora_plugins.runtime_env.commands import PROGRAMS

LAYER = PROGRAMS / "layer.py"
UPGRADE_RAY = "install Ray 2.47 or newer on every node"
MATCH_LEVEL = "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL"


class BasePython(msgspec.Struct, frozen=True):
    version: str
    release: tuple[int, ...]
    prefix: str
    sites: list[str]

    def has(self, path: str) -> bool:
        return any(Path(site, path).exists() for site in self.sites)

    def packages(self) -> list[str]:
        names = (name for site in self.sites if os.path.isdir(site) for name in os.listdir(site))
        return sorted(name for name in names if name.endswith((".dist-info", ".egg-info")))

    def ray_version(self) -> tuple[int, int] | None:
        found = (re.match(r"ray-(\d+)\.(\d+)", name) for name in self.packages())
        return next(((int(match[1]), int(match[2])) for match in found if match), None)

    def ray_lacks_py_executable(self) -> bool:
        return self.has("ray/_private") and not self.has(
            "ray/_private/runtime_env/py_executable.py"
        )

    def ray_accepts_other_patch(self) -> bool:
        """Whether `MATCH_LEVEL` lets Python 3.11.9 join a cluster of 3.11.2, if there is a Ray."""
        checks = (Path(site, "ray/_private/utils.py") for site in self.sites)
        return all(MATCH_LEVEL.encode() in path.read_bytes() for path in checks if path.is_file())


class Interpreter:
    def __init__(self, agent: Agent) -> None:
        self._python = agent.ray_python
        self._known: tuple[str, BasePython] | None = None

    async def base(self, step: Step) -> BasePython:
        version = files.file_version(self._python)
        if self._known is None or self._known[0] != version:
            what = f"Starting {self._python}"
            output = await step.run(what, self._python, LAYER, "describe", quiet=True)
            self._known = version, msgspec.json.decode(output.splitlines()[-1], type=BasePython)
        return self._known[1]
