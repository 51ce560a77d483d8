"""Running a short-lived child of the agent. What must outlive the agent is a `Tree`."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio.subprocess import Process


@contextlib.asynccontextmanager
async def child_process(*argv: str | Path, **options: Any) -> AsyncIterator[Process]:
    """Take `Popen`'s options. Leaving the block kills and reaps the child, and a group it leads."""
    from asyncio.subprocess import DEVNULL, create_subprocess_exec

    process = await create_subprocess_exec(*argv, **{"stdin": DEVNULL, **options})
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            if options.get("start_new_session"):
                os.killpg(process.pid, signal.SIGKILL)
            else:
                process.kill()
        await process.wait()
