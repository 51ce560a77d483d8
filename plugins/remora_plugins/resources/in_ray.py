"""Placement groups, by name. This runs in the bridge, perhaps under Python 3.8 and Ray 2.9."""

from __future__ import annotations

import os
import time
from typing import Any

import ray
from ray._private import accelerators
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

_USUAL_PLACING_SECONDS = 0.2
_POLL_SECONDS = 0.002
_PROBE_SECONDS = 60


def place(name: str, bundle: dict[str, float], selector: dict[str, str]) -> str | None:
    """Ask for a bundle, and return the node that has it, if one has.

    A group that is placed already stays. One that is not is replaced, since the nodes that it
    may go to cannot be changed.
    """
    earlier = _find(name)
    if earlier and (node_id := _node_of(ray.util.placement_group_table(earlier))):
        return node_id
    if earlier:
        ray.util.remove_placement_group(earlier)
    options = {"bundle_label_selector": [selector]} if selector else {}
    group = ray.util.placement_group([bundle], name=name, lifetime="detached", **options)
    # `group.wait` takes only whole seconds, and goes on waiting when Ray has found no room.
    give_up = time.monotonic() + _USUAL_PLACING_SECONDS
    table = ray.util.placement_group_table(group)
    while _awaits_first_try(table) and time.monotonic() < give_up:
        time.sleep(_POLL_SECONDS)
        table = ray.util.placement_group_table(group)
    return _node_of(table)


def connect() -> None:
    """The bridge connects to Ray before it calls anything."""


def remove(name: str, id: str | None = None) -> None:
    group = _find(name)
    if group and id in (None, group.id.hex()):
        ray.util.remove_placement_group(group)


def find_devices(name: str, bundle: dict[str, float]) -> tuple[dict[str, str], list[int]]:
    """Return a task's variables in the bundle, such as CUDA_VISIBLE_DEVICES, and its GPU slots."""
    kinds = accelerators.get_all_accelerator_resource_names()
    devices = {kind: amount for kind, amount in bundle.items() if kind in kinds}
    if not devices:
        return {}, []
    group = _find(name)
    if group is None:
        raise ConnectionError("Ray has lost the reservation.")
    probe = ray.remote(max_calls=1, max_retries=0)(_read_devices).options(
        num_cpus=0,
        num_gpus=devices.get("GPU", 0),
        resources={kind: amount for kind, amount in devices.items() if kind != "GPU"},
        scheduling_strategy=PlacementGroupSchedulingStrategy(group, 0),
    )
    task = probe.remote(list(devices))
    try:
        variables, slots = ray.get(task, timeout=_PROBE_SECONDS)
    except ray.exceptions.GetTimeoutError:
        ray.cancel(task, force=True)
        raise TimeoutError("Ray started no worker to tell which devices are reserved.") from None
    return variables, slots


def _read_devices(kinds: list[str]) -> tuple[dict[str, str], list[int]]:
    managers = map(accelerators.get_accelerator_manager_for_resource, kinds)
    names = {manager.get_visible_accelerator_ids_env_var() for manager in managers}
    # A part of a host's TPU chips works only with the bounds that Ray sets beside their ids.
    if "TPU" in kinds:
        names |= {"TPU_CHIPS_PER_HOST_BOUNDS", "TPU_HOST_BOUNDS"}
    assigned = ray._private.worker.global_worker.core_worker.resource_ids().items()
    slots = {slot for kind, held in assigned if kind.startswith("GPU_group_") for slot, _ in held}
    return {name: value for name, value in os.environ.items() if name in names}, sorted(slots)


def _find(name: str) -> Any:
    try:
        return ray.util.get_placement_group(name)
    except ValueError:
        return None


def _node_of(table: dict[str, Any]) -> str | None:
    return str(table["bundles_to_node_id"][0]) if table["state"] == "CREATED" else None


def _awaits_first_try(table: dict[str, Any]) -> bool:
    return table["stats"]["scheduling_state"] in ("QUEUED", "SCHEDULING_STARTED")
