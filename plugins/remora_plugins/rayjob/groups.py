"""What a cluster's head and worker groups would offer, summed up for one node."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Annotated

import msgspec

from remora.api import BadRequest
from remora_plugins.rayjob.pod_spec import PodTemplate, Quantity, Requirements
from remora_plugins.rayjob.spec import Camel, Offer
from remora_plugins.rayjob.start_params import AMOUNT_FLAGS, usable_params

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]

OFFER_FLAGS = (*AMOUNT_FLAGS.values(), "resources", "labels")
_GPU = re.compile(r".*gpu|nvidia\.com/mig-.*")
_ACCELERATORS = {"google.com/tpu": "TPU", "aws.amazon.com/neuroncore": "neuron_cores"}
_QUANTITY = re.compile(r"\+?((?:\d{1,20}\.?\d{0,20}|\.\d{1,20})(?:[eE][+-]?\d{1,2})?)([a-zA-Z]*)")
_FACTORS = {
    **{suffix: Decimal(1000) ** n for n, suffix in enumerate([*"num", "", *"kMGTPE"], start=-3)},
    **{f"{prefix}i": Decimal(1024) ** n for n, prefix in enumerate("KMGTPE", start=1)},
}


class Group(Camel, frozen=True):
    ray_start_params: dict[str, str | bool | int | float] = msgspec.field(default_factory=dict)
    resources: dict[str, Quantity] = msgspec.field(default_factory=dict)
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    template: PodTemplate = PodTemplate()


class WorkerGroup(Group, frozen=True):
    group_name: str = ""
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool = False

    def pods(self, *, autoscaling: bool) -> int:
        """A group that would grow from zero counts once, or its tasks would wait for ever."""
        replicas = min(max(self.replicas, self.min_replicas, int(autoscaling)), self.max_replicas)
        return 0 if self.suspend else replicas * self.num_of_hosts


def offer_of(
    head: Group, workers: Sequence[WorkerGroup], *, autoscaling: bool
) -> tuple[Offer, list[str]]:
    """Return the offer, and the labels that are left out because an earlier group has the key."""
    groups = [(head, 1), *((w, n) for w in workers if (n := w.pods(autoscaling=autoscaling)))]
    totals: dict[str, float] = {}
    figures: Counter[str] = Counter()
    labels: dict[str, str] = {}
    ignored = []
    for group, pods in groups:
        params, _ = usable_params(group.ray_start_params)
        for name, amount in (amounts := _amounts(group, params)).items():
            totals[name] = totals.get(name, 0) + amount * pods
            figures[name] += 1
        if "CPU" not in amounts:
            # A request is no limit, so it adds to the sum, and the machine's CPUs still count.
            requested = group.template.spec.ray_container.resources.requests.get("cpu", 0)
            if cpus := math.ceil(quantity(requested, "cpu")):
                totals["CPU"] = totals.get("CPU", 0) + cpus * pods
        for key, value in (group.labels or _labels(params.get("labels", ""))).items():
            if labels.setdefault(key, value) != value:
                ignored.append(f"labels.{key}={value}")
    if figures["memory"] < len(groups):
        totals.pop("memory", None)
    if workers:
        # A zero keeps tasks off the head, which here is the only node.
        totals = {name: amount for name, amount in totals.items() if amount}
    return Offer(amounts=totals, all_cpus=figures["CPU"] < len(groups), labels=labels), ignored


def _amounts(group: Group, params: Mapping[str, str]) -> dict[str, float]:
    """As in KubeRay, `resources` override `rayStartParams`, and those the container's limits."""
    stated = {_ray_name(key): quantity(value, key) for key, value in group.resources.items()}
    flags = {n: quantity(params[flag], flag) for n, flag in AMOUNT_FLAGS.items() if flag in params}
    custom = {} if stated.keys() - AMOUNT_FLAGS else _custom(params.get("resources") or "{}")
    amounts = _limits(group.template.spec.ray_container.resources) | custom | flags | stated
    return {name: math.ceil(n) if name in AMOUNT_FLAGS else n for name, n in amounts.items()}


def _limits(container: Requirements) -> dict[str, float]:
    amounts = {}
    for key, value in container.limits.items():
        name = _ACCELERATORS.get(key) or _ray_name(key)
        if (name in AMOUNT_FLAGS or key in _ACCELERATORS) and (amount := quantity(value, key)):
            amounts[name] = amount
    return amounts


def _ray_name(key: str) -> str:
    if _GPU.fullmatch(key.lower()):
        return "GPU"
    return {"cpu": "CPU", "memory": "memory"}.get(key.lower(), key)


def quantity(written: Quantity, name: str) -> float:
    """Read a number as Kubernetes writes it, such as 500m or 2Gi."""
    match = _QUANTITY.fullmatch(str(written).strip())
    if not match or match[2] not in _FACTORS:
        raise BadRequest(
            f"{name[:80]!r} is {str(written)[:40]!r}, and must be a quantity such as 2, 500m or 4Gi"
        )
    return float(Decimal(match[1]) * _FACTORS[match[2]])


def _custom(text: str) -> dict[str, float]:
    try:
        return msgspec.json.decode(text, type=dict[str, float])
    except msgspec.DecodeError:
        raise BadRequest('resources in rayStartParams must be JSON, such as {"ssd": 1}') from None


def _labels(text: str) -> dict[str, str]:
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=dict[str, str])
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise BadRequest("labels in rayStartParams must be pairs, such as zone=a,disk=ssd")
    return {key.strip(): value.strip() for key, _, value in pairs}
