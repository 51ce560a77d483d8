"""This node's figures, for its heartbeat, the snapshot and `/metrics`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from remora.api import Agent, Machine, Metric, hookimpl
from remora.api.provisional import on_first_use

if TYPE_CHECKING:
    from remora_plugins.machine.gauges import Gauges

REMORA_API = 1


@hookimpl
async def node_report(agent: Agent) -> Machine:
    return await _gauges(agent).filtered()


@hookimpl
async def metrics(agent: Agent) -> Iterable[Metric]:
    now = await _gauges(agent).exact()
    figures = [
        ("cpus", now.cpus, "Logical CPUs."),
        ("cpu_ratio", now.cpu_percent / 100, "The share of all CPUs that was lately busy."),
        ("load1", now.load, "The load average over one minute."),
        ("memory_used_bytes", now.memory_used_bytes, "Memory that new work cannot get."),
        ("memory_size_bytes", now.memory_total_bytes, "Physical memory."),
        ("disk_used_bytes", now.disk_used_bytes, "Space taken on the state directory's disk."),
        ("disk_size_bytes", now.disk_total_bytes, "The size of the state directory's disk."),
    ]
    if now.ray not in (None, "unknown"):
        figures.append(("ray_up", now.ray == "alive", "Whether Ray has a live node here."))
    samples = [Metric(f"remora_node_{name}", value, help) for name, value, help in figures]
    for gpu in now.gpus:
        busy = None if gpu.percent is None else gpu.percent / 100
        samples += [
            Metric(f"remora_node_gpu_{name}", value, help, labels={"gpu": str(gpu.index)})
            for name, value, help in (
                ("ratio", busy, "The share of time that a GPU was lately busy."),
                ("memory_used_bytes", gpu.memory_used_bytes, "A GPU's memory in use."),
                ("memory_size_bytes", gpu.memory_total_bytes, "A GPU's memory."),
            )
            if value is not None
        ]
    return samples


def _gauges(agent: Agent) -> "Gauges":
    # Imported here, so that an agent that nobody asks does not carry psutil.
    from remora_plugins.machine.gauges import Gauges

    return on_first_use(agent, Gauges)
