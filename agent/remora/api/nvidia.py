"""Reading NVIDIA's GPUs, where nvidia-smi is installed."""

import re

from remora.api.agent import Agent
from remora.api.child_process import child_process

_FORMAT = "--format=csv,noheader,nounits"
_TIME_LIMIT_SECONDS = 10


async def nvidia_smi(agent: Agent, subject: str, *columns: str) -> list[list[str]]:
    """Return the rows of `--query-SUBJECT`. The first column is an id; the last may hold commas."""
    import asyncio
    import shutil
    from subprocess import DEVNULL, PIPE

    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    query = f"--query-{subject}={','.join(columns)}"
    try:
        # With a hung driver even SIGKILL fails. This then waits, so no second one is started.
        async with child_process(program, query, _FORMAT, stdout=PIPE, stderr=DEVNULL) as process:
            output, _ = await asyncio.wait_for(process.communicate(), _TIME_LIMIT_SECONDS)
    except TimeoutError:
        agent.report(f"nvidia-smi did not answer within {_TIME_LIMIT_SECONDS} s")
        return []
    except OSError as error:
        agent.report(f"nvidia-smi cannot be run: {error.strerror}")
        return []
    # On an image that has the tool but no GPU, it prints a complaint and no rows.
    lines = output.decode(errors="replace").splitlines()
    rows = ([cell.strip() for cell in line.split(",", len(columns) - 1)] for line in lines)
    return [row for row in rows if len(row) == len(columns) and row[0].isdecimal()]


def nvidia_number(cell: str, unit: int = 1) -> int | None:
    """Some devices give "[N/A]"."""
    return round(float(cell) * unit) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", cell) else None
