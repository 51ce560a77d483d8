"""The figures of NVIDIA's GPUs, under Ray's names. Its dashboards take memory in MiB."""

from collections import Counter
from collections.abc import Mapping

from remora.api import Agent, Metric
from remora.api.provisional import nvidia_number, nvidia_smi

# Each column of nvidia-smi, the metric that shows it, and the factor between their units.
_FIGURES = (
    ("utilization.gpu", "gpus_utilization", 1, "Percent of the time that a GPU was busy."),
    ("memory.used", "gram_used", 1, "MiB of a GPU's memory in use."),
    ("memory.free", "gram_available", 1, "MiB of a GPU's memory that are free."),
    ("power.draw", "gpu_power_milliwatts", 1000, "The power that a GPU draws."),
    ("temperature.gpu", "gpu_temperature_celsius", 1, "A GPU's temperature."),
)


async def measure(agent: Agent, labels: Mapping[str, str]) -> list[Metric]:
    columns = ("index", "uuid", *(column for column, *_ in _FIGURES), "name")
    metrics = []
    for index, uuid, *cells, device in await nvidia_smi(agent, "gpu", *columns):
        own = {**labels, "GpuIndex": index, "GpuUuid": uuid, "GpuDeviceName": device}
        metrics.append(Metric("ray_node_gpus_available", 1, "1 for each GPU.", labels=own))
        for cell, (_, name, factor, help) in zip(cells, _FIGURES, strict=True):
            if (value := nvidia_number(cell, factor)) is not None:
                metrics.append(Metric(f"ray_node_{name}", value, help, labels=own))
    return metrics


async def memory_by_pid(agent: Agent) -> dict[int, int]:
    memory: Counter[int] = Counter()
    for pid, used in await nvidia_smi(agent, "compute-apps", "pid", "used_memory"):
        memory[int(pid)] += nvidia_number(used) or 0
    return memory
