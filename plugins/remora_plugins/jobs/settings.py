"""The [jobs] section."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

import msgspec

from remora.api import Duration, Settings, Size

Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class JobSettings(Settings, frozen=True):
    """Zero lifts a limit: `max_running`, `max_log_size` and the four `keep_` keys."""

    env_aliases: ClassVar[Mapping[str, str]] = {
        "stop_signal": "RAY_JOB_STOP_SIGNAL",
        "stop_grace": "RAY_JOB_STOP_WAIT_TIME_S",
        "start_timeout": "RAY_JOB_START_TIMEOUT_SECONDS",
    }

    directory: str | None = None
    """Where jobs with no `working_dir` run: a path, or "ray" for where Ray was started."""
    stop_signal: Literal["SIGTERM", "SIGINT"] = "SIGTERM"
    stop_grace: Duration = Duration(3)
    start_timeout: Duration | None = None
    """How long any job may wait for its resources. Without it, `infeasible_timeout` applies."""
    infeasible_timeout: Duration = Duration(900)
    """How long a job may wait for resources that no node offers."""
    max_running: Count = 0
    max_queued: Count = 10_000
    first_retry_delay: Duration = Duration(1)
    longest_retry_delay: Duration = Duration(300)
    max_log_size: Size = Size(2**30)
    keep_for: Duration = Duration(30 * 86400)
    keep_count: Count = 100_000
    keep_log_size: Size = Size(10 * 2**30)
    keep_files_size: Size = Size(50 * 2**30)
