"""How a job is stopped: as its `env_vars` say, or else as the agent's settings do."""

import contextlib
import signal
from collections.abc import Callable
from typing import TypeVar

from remora.api import Job, Launch
from remora_plugins.jobs.settings import JobSettings

T = TypeVar("T")

_LONGEST_GRACE_SECONDS = 365 * 86400


def stop_terms(job: Job, launch: Launch, settings: JobSettings) -> tuple[signal.Signals, float]:
    """Return the first signal, and the seconds from that to SIGKILL."""
    own = (job.runtime_env or {}).get("env_vars") or {}

    def read(key: str, parse: Callable[[str], T], expected: str, default: T) -> T:
        name = settings.env_aliases[key]
        if name not in own:
            return default
        try:
            return parse(launch.env.get(name, ""))
        except (KeyError, ValueError):
            # Not a reason to refuse the job, since Ray runs it.
            with contextlib.suppress(OSError), launch.log.open("a") as log:
                print(f"{name} is ignored, because it is not {expected}.", file=log)
            return default

    return (
        read("stop_signal", _signal, "SIGTERM or SIGINT", _signal(settings.stop_signal)),
        read("stop_grace", _seconds, "a number of seconds", float(settings.stop_grace)),
    )


def _signal(name: str) -> signal.Signals:
    return {"SIGTERM": signal.SIGTERM, "SIGINT": signal.SIGINT}[name.strip()]


def _seconds(text: str) -> float:
    if not float(text) >= 0:
        raise ValueError(text)
    return min(float(text), _LONGEST_GRACE_SECONDS)
