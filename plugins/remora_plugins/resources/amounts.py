"""Amounts of resources, as Ray counts them, and as a message names them."""

from collections import Counter
from collections.abc import Mapping

from remora.api import BadRequest, Resources

UNITS_IN_ONE = 10_000
"""Ray counts in ten-thousandths, so that ten times 0.1 is exactly 1."""

UNSCHEDULABLE = "JOB_SUPERVISOR_ACTOR_UNSCHEDULABLE"

# A little under what a 64-bit count of those units can hold.
_LARGEST = 9e14
_FIELDS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
_DEVICES = ("GPU", "TPU", "NPU", "HPU", "MLU", "neuron_cores", "FURIOSA", "MBLT", "RBLN", "TTNPU")
_MANAGED_BY_RAY = ("bundle", "object_store_memory")


def units(amount: float) -> int:
    return round(amount * UNITS_IN_ONE)


def in_units(amounts: Mapping[str, float]) -> Counter[str]:
    return Counter({name: units(amount) for name, amount in amounts.items() if amount})


def check_amounts(amounts: Mapping[str, float]) -> None:
    """Refuse what Ray would reject, round to nothing or miscount."""
    for name, amount in amounts.items():
        field = f"entrypoint_{_FIELDS.get(name) or f'resources[{name[:80]!r}]'}"
        if name in _MANAGED_BY_RAY:
            raise BadRequest(f"The {field} cannot be reserved, because Ray manages it itself.")
        if not 1 / UNITS_IN_ONE <= amount <= _LARGEST:
            raise BadRequest(f"The {field} is {amount:g}, and must be from 0.0001 to {_LARGEST:g}.")
        if name in _DEVICES and amount > 1 and amount % 1:
            raise BadRequest(f"The {field} is {amount:g}, and above 1 it must be a whole number.")


def covers(available: Mapping[str, float], wanted: Mapping[str, float]) -> bool:
    return all(units(available.get(name, 0)) >= units(amount) for name, amount in wanted.items())


def describe_amounts(amounts: Mapping[str, float]) -> str:
    return ", ".join(_describe_amount(*item) for item in sorted(amounts.items()))


def describe(wanted: Resources) -> str:
    """Return text such as "2 CPU, 1 GPU on a node with zone=west"."""
    labels = ", ".join(f"{key}={value}" for key, value in wanted.labels.items())
    parts = describe_amounts(wanted.amounts), labels and f"a node with {labels}"
    return " on ".join(filter(None, parts))


def _describe_amount(name: str, amount: float) -> str:
    if name != "memory":
        return f"{amount:.10g} {name}"
    for unit, size in (("GiB", 2**30), ("MiB", 2**20)):
        if amount >= size:
            return f"{round(amount / size, 2):g} {unit} of memory"
    return f"{amount:.0f} bytes of memory"
