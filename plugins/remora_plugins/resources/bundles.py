"""Telling Ray's scheduler which nodes a job can go to. Choosing among them is left to Ray."""

import re
from collections.abc import Collection, Mapping, Sequence

import msgspec

from remora.api import RayNode, Resources
from remora_plugins.resources.amounts import covers, describe
from remora_plugins.resources.selectors import Condition, matches

_NODE_ID_LABEL = "ray.io/node-id"
_FIRST_WITH_SELECTORS = (2, 49)
# A bundle cannot be empty, and every node has memory.
_MINIMAL_BUNDLE = {"memory": 1.0}
_MARKER_AMOUNT = 0.001


class Request(msgspec.Struct, frozen=True):
    bundle: dict[str, float]
    selector: dict[str, str]


def has_selectors(version: str) -> bool:
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= _FIRST_WITH_SELECTORS


def can_hold(node: RayNode, wanted: Resources) -> bool:
    return covers(node.resources, wanted.amounts) and matches(wanted.labels, node.labels)


def by_selector(wanted: Resources, excluded: Collection[str], only: str | None) -> Request | None:
    """Return None if no node is left.

    Naming the excluded nodes, and not the allowed ones, admits a node that does not exist
    yet. The autoscaler starts one only if it would match.
    """
    selector = dict(wanted.labels)
    nodes = Condition(frozenset(), negated=True)
    if _NODE_ID_LABEL in selector:
        nodes = Condition.parse(selector[_NODE_ID_LABEL])
    if only:
        nodes = Condition(frozenset([only] if nodes.accepts(only) else []))
    values = nodes.values.union(excluded) if nodes.negated else nodes.values.difference(excluded)
    if values:
        selector[_NODE_ID_LABEL] = str(Condition(values, nodes.negated))
    elif not nodes.negated:
        return None
    return Request(wanted.amounts or _MINIMAL_BUNDLE, selector)


def by_marker(
    wanted: Resources, nodes: Sequence[RayNode], excluded: Collection[str], turn: int
) -> Request | None:
    """For a Ray without selectors. Return None if only excluded nodes are large enough.

    Where a excluded node could win, ask for a little of a `node:` resource, chosen by `turn`, that
    one of the allowed nodes has, and no excluded one.
    """
    large = [node for node in nodes if can_hold(node, wanted)]
    allowed = [node for node in large if node.id not in excluded]
    if len(allowed) == len(large):
        return Request(wanted.amounts, {})
    if not allowed:
        return None
    shared = {name for node in large if node.id in excluded for name in node.resources}
    own = {name for node in allowed for name in node.resources} - shared
    markers = sorted(name for name in own if name.startswith("node:"))
    marker = {markers[turn % len(markers)]: _MARKER_AMOUNT} if markers else {}
    return Request(marker | wanted.amounts, {})


def why_waiting(wanted: Resources, nodes: Sequence[RayNode], obstacles: Mapping[str, str]) -> str:
    large = [node for node in nodes if can_hold(node, wanted)]
    if not large:
        cause = "no node of the cluster offers that"
    elif all(node.id in obstacles for node in large):
        cause = f"the node {large[0].name} offers that, but {obstacles[large[0].id]}"
    else:
        cause = "the nodes that offer that are busy"
    return f"Waiting for {describe(wanted)}: {cause}."
