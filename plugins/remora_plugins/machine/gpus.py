"""NVIDIA's GPUs, where nvidia-smi is installed."""

from remora.api import Agent, Gpu
from remora.api.provisional import nvidia_number, nvidia_smi

_COLUMNS = ("index", "utilization.gpu", "memory.used", "memory.total", "name")
_MIB = 2**20


async def read_gpus(agent: Agent) -> list[Gpu]:
    return [
        Gpu(
            index=int(index),
            name=name,
            percent=nvidia_number(busy),
            memory_used_bytes=nvidia_number(used, _MIB),
            memory_total_bytes=nvidia_number(total, _MIB),
        )
        for index, busy, used, total, name in await nvidia_smi(agent, "gpu", *_COLUMNS)
    ]
