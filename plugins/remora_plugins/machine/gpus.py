"""NVIDIA's GPUs, where nvidia-smi is installed."""

import asyncio
import re
import shutil
from subprocess import DEVNULL, PIPE

from remora.api import Agent, Gpu
from remora.api.provisional import child_process

# The name comes last, because it may hold a comma.
_QUERY = "--query-gpu=index,utilization.gpu,memory.used,memory.total,name"
_FORMAT = "--format=csv,noheader,nounits"
_TIME_LIMIT_SECONDS = 10
_MIB = 2**20


async def read_gpus(agent: Agent) -> list[Gpu]:
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    try:
        # With a hung driver even SIGKILL fails. This then waits, so no second one is started.
        async with child_process(program, _QUERY, _FORMAT, stdout=PIPE, stderr=DEVNULL) as process:
            output, _ = await asyncio.wait_for(process.communicate(), _TIME_LIMIT_SECONDS)
    except TimeoutError:
        agent.report(f"nvidia-smi did not answer within {_TIME_LIMIT_SECONDS} s")
        return []
    except OSError as error:
        agent.report(f"nvidia-smi cannot be run: {error.strerror}")
        return []
    # On an image that has the tool but no GPU, it prints a complaint and no rows.
    lines = output.decode(errors="replace").splitlines()
    rows = ([cell.strip() for cell in line.split(",", 4)] for line in lines)
    return [_gpu(*row) for row in rows if len(row) == 5 and row[0].isdecimal()]


def _gpu(index: str, busy: str, used: str, total: str, name: str) -> Gpu:
    return Gpu(
        index=int(index),
        name=name,
        percent=_number(busy, 1),
        memory_used_bytes=_number(used, _MIB),
        memory_total_bytes=_number(total, _MIB),
    )


def _number(text: str, unit: int) -> int | None:
    """Some devices give "[N/A]"."""
    return round(float(text) * unit) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) else None
