"""The [resources] section, and detecting the capacity that it does not set."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from remora.api import Agent, Duration, Node, Resources, Settings, Size
from remora.api.provisional import GPU_VARIABLE, listed_gpus
from remora_plugins.resources.amounts import covers
from remora_plugins.resources.selectors import matches

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e14)]

_CGROUPS = Path("/sys/fs/cgroup")
_NVIDIA_GPUS = Path("/proc/driver/nvidia/gpus")


class ResourceSettings(Settings, frozen=True):
    num_cpus: Amount | None = None
    num_gpus: Annotated[int, msgspec.Meta(ge=0, le=1024)] | None = None
    memory: Size | None = None
    custom: dict[str, Amount] = msgspec.field(default_factory=dict)
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    sweep_interval: Duration = Duration(60)
    max_passes: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 3
    """How many later jobs of its own priority a waiting job lets go ahead."""

    def __post_init__(self) -> None:
        for name, key in {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}.items():
            if name in self.custom:
                raise ValueError(f"custom cannot hold {name!r}; set {key}")
        visible = _visible_gpus()
        if visible is not None and (self.num_gpus or 0) > len(visible):
            raise ValueError(f"num_gpus is more than the {len(visible)} in CUDA_VISIBLE_DEVICES")
        if not self.sweep_interval:
            raise ValueError("sweep_interval must be above zero")


class Capacity(msgspec.Struct, frozen=True):
    amounts: dict[str, float]
    gpu_ids: list[str]
    labels: dict[str, str]

    def can_hold(self, wanted: Resources) -> bool:
        return covers(self.amounts, wanted.amounts) and matches(wanted.labels, self.labels)


def capacity_of(agent: Agent, peer: Node) -> Capacity | None:
    """Return what another agent has reported. The first release reports nothing."""
    try:
        return msgspec.convert(peer.report.get(agent.plugin), Capacity)
    except msgspec.ValidationError:
        return None


def declared_capacity(settings: ResourceSettings) -> Capacity:
    gpu_ids = _gpu_ids(settings.num_gpus)
    amounts = {
        "CPU": _cpus() if settings.num_cpus is None else settings.num_cpus,
        "GPU": len(gpu_ids),
        "memory": _memory() if settings.memory is None else settings.memory,
    }
    return Capacity(amounts | settings.custom, gpu_ids, settings.labels)


def _gpu_ids(declared: int | None) -> list[str]:
    if (visible := _visible_gpus()) is not None:
        return visible[:declared]
    count = len(list(_NVIDIA_GPUS.glob("*"))) if declared is None else declared
    return [str(index) for index in range(count)]


def _visible_gpus() -> list[str] | None:
    return listed_gpus(os.environ[GPU_VARIABLE]) if GPU_VARIABLE in os.environ else None


def _cpus() -> float:
    quotas = [quota / period for quota, period in _cgroup_limits("cpu.max")]
    return min([len(os.sched_getaffinity(0)), *quotas])


def _memory() -> float:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(limit for (limit,) in _cgroup_limits("memory.max"))])


def _cgroup_limits(name: str) -> Iterator[list[int]]:
    """Yield the numbers in a limit's file, for our cgroup and those above that set it."""
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # No limit is spelt "max".
                yield [int(word) for word in (_CGROUPS / group / name).read_text().split()]
