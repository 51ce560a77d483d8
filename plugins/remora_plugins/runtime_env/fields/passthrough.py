"""`config`, and the fields that only Ray's clients and workers act on."""

from typing import Annotated, Any

import msgspec

from remora.api import RuntimeEnvField


class Config(msgspec.Struct, frozen=True):
    """Ray ignores the keys that it does not know, so they are let through."""

    setup_timeout_seconds: Annotated[int, msgspec.Meta(le=10**9)] = 600
    eager_install: bool = True
    log_files: list[str] | None = None

    def __post_init__(self) -> None:
        if self.setup_timeout_seconds <= 0 and self.setup_timeout_seconds != -1:
            raise ValueError("setup_timeout_seconds must be above zero, or -1 for no limit")


_PROFILERS = ("nsight", "_nsight", "rocprof_sys", "_rocprof_sys")

FIELDS = [
    RuntimeEnvField("config", Config),
    RuntimeEnvField("worker_process_setup_hook", str),
    *(RuntimeEnvField(name, list[str]) for name in ("excludes", "java_jars", "preload_modules")),
    *(RuntimeEnvField(name, str | dict[str, Any]) for name in _PROFILERS),
    *(RuntimeEnvField(name) for name in ("_ray_commit", "_ray_release", "_inject_current_ray")),
]
