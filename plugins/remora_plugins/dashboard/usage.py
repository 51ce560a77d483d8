"""The use of resources as text. The UI cuts it at "Node status" and "Resources"."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from remora.api import format_size
from remora.api.provisional import GROUP_RESOURCE, RayNodeUsage, RayUsage, plain_amounts

_IN_BYTES = ("memory", "object_store_memory")


def status_text(usage: RayUsage) -> str:
    living = [node for node in usage.nodes if node.status != "DEAD"]
    dead = [node for node in usage.nodes if node.status == "DEAD"]
    demands = [f"{d.count} x {_shape(d.resources)} for tasks or actors" for d in usage.waiting]
    groups = (" + ".join(_counted(map(_shape, bundles))) for bundles in usage.waiting_groups)
    demands += [f"{bundles} for a placement group" for bundles in groups]
    lines = [
        "Node status",
        *_section("Active", _counted(node.node_type or "node" for node in living)),
        *_section("Pending", _counted(usage.starting_nodes)),
        *_section("Dead", _counted(node.node_type or "node" for node in dead)),
        "",
        "Resources",
        *_section("Total Usage", usage_lines(living)),
        *_section("Pending Demands", demands),
    ]
    return "\n".join(lines)


def usage_lines(nodes: Iterable[RayNodeUsage]) -> list[str]:
    """What a placement group has reserved counts as used only while something runs in it."""
    total, used, reserved, idle = (defaultdict[str, float](float) for _ in range(4))
    for node in nodes:
        for name, amount in node.total.items():
            free, of_group = node.available.get(name, 0), GROUP_RESOURCE.fullmatch(name)
            if not of_group:
                total[name] += amount
                used[name] += amount - free
            elif not of_group["bundle"]:
                reserved[of_group["name"]] += amount
                idle[of_group["name"]] += free
    return [
        f"{_amount(name, used[name] - idle[name])}/{_amount(name, total[name])} {name}"
        + (
            f" ({_amount(name, reserved[name])} reserved by placement groups)"
            if reserved[name]
            else ""
        )
        for name in sorted(total)
        if not name.startswith("node:")
    ]


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"{title}:", *(f" {line}" for line in lines or ["(none)"])]


def _counted(things: Iterable[str]) -> list[str]:
    return [f"{count} x {thing}" for thing, count in Counter(things).items()]


def _shape(resources: Mapping[str, float]) -> str:
    plain = plain_amounts(resources)
    parts = (f"{name}: {_amount(name, plain[name])}" for name in sorted(plain))
    return f"{{{', '.join(parts)}}}"


def _amount(name: str, amount: float) -> str:
    return format_size(round(amount)) if name in _IN_BYTES else str(round(amount, 4) + 0.0)
