"""A deadband filter: a reported figure changes only once it has moved by a set step.

Exact figures would give every snapshot a new ETag, and figures left out of the ETag would hide
a node that fills up behind a 304. Rounding would make a figure near a boundary flap.
"""

from typing import TypeVar

from msgspec.structs import replace

from remora.api import Gpu, Machine

N = TypeVar("N", float, int, float | None, int | None)

_BUSY_STEP_PERCENT = 10
_LOAD_STEP_PER_CPU = 0.25
_USAGE_STEP = 0.01


def apply_deadband(shown: Machine, now: Machine) -> Machine:
    memory_step = now.memory_total_bytes * _USAGE_STEP
    disk_step = now.disk_total_bytes * _USAGE_STEP
    gpus = {gpu.index: gpu for gpu in shown.gpus}
    return replace(
        now,
        cpu_percent=_filtered(shown.cpu_percent, now.cpu_percent, _BUSY_STEP_PERCENT),
        load=_filtered(shown.load, now.load, now.cpus * _LOAD_STEP_PER_CPU),
        memory_used_bytes=_filtered(shown.memory_used_bytes, now.memory_used_bytes, memory_step),
        disk_total_bytes=_filtered(shown.disk_total_bytes, now.disk_total_bytes, disk_step),
        disk_used_bytes=_filtered(shown.disk_used_bytes, now.disk_used_bytes, disk_step),
        gpus=[_apply_to_gpu(gpus.get(gpu.index, gpu), gpu) for gpu in now.gpus],
    )


def _apply_to_gpu(shown: Gpu, now: Gpu) -> Gpu:
    step = (now.memory_total_bytes or 0) * _USAGE_STEP
    return replace(
        now,
        percent=_filtered(shown.percent, now.percent, _BUSY_STEP_PERCENT),
        memory_used_bytes=_filtered(shown.memory_used_bytes, now.memory_used_bytes, step),
    )


def _filtered(shown: N, now: N, step: float) -> N:
    return shown if shown is not None and now is not None and abs(now - shown) < step else now
