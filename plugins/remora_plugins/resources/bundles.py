"""Telling Ray's scheduler which nodes a job can go to. Choosing among them is left to Ray."""

import time
from collections.abc import Collection, Sequence

import msgspec

from remora.api import BadRequest, RayNode, Resources
from remora.api.provisional import release_of
from remora_plugins.resources.amounts import covers
from remora_plugins.resources.cluster_view import ClusterView
from remora_plugins.resources.lines import Need
from remora_plugins.resources.selectors import Condition

_NODE_ID_LABEL = "ray.io/node-id"
_FIRST_WITH_SELECTORS = (2, 49)
# A bundle cannot be empty, and every node has memory.
_MINIMAL_BUNDLE = {"memory": 1.0}
_MARKER_AMOUNT = 0.001
_MARKER_TURN_SECONDS = 3


class Request(msgspec.Struct, frozen=True):
    bundle: dict[str, float]
    selector: dict[str, str]
    excluded: frozenset[str] = frozenset()


def check_selectors_exist(version: str) -> None:
    if release_of(version) < _FIRST_WITH_SELECTORS:
        raise BadRequest(
            f"The entrypoint_label_selector needs Ray 2.49 or newer, and this cluster runs "
            f"{version}; ask for a custom resource in entrypoint_resources instead."
        )


def request_for(need: Need, view: ClusterView, excluded: Collection[str]) -> Request | None:
    """Return None if there is nothing to ask Ray for."""
    wanted = need.shape.resources
    if need.only and view.own_node is None:
        return None  # Or the autoscaler would add nodes that the job cannot use.
    if wanted.labels:
        check_selectors_exist(view.ray_version)
    if release_of(view.ray_version) >= _FIRST_WITH_SELECTORS:
        request = _by_selector(wanted, excluded, need.only and view.own_node)
    else:
        turn = int(time.monotonic() / _MARKER_TURN_SECONDS)
        request = _by_marker(wanted, view.nodes, excluded, turn)
    return request and Request(request.bundle, request.selector, frozenset(excluded))


def _by_selector(wanted: Resources, excluded: Collection[str], only: str | None) -> Request | None:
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


def _by_marker(
    wanted: Resources, nodes: Sequence[RayNode], excluded: Collection[str], turn: int
) -> Request | None:
    """For a Ray without selectors. Return None if only excluded nodes are large enough.

    Where an excluded node could win, ask for a little of a `node:` resource, chosen by `turn`, that
    one of the allowed nodes has, and no excluded one.
    """
    large = [node for node in nodes if covers(node.resources, wanted.amounts)]
    allowed = [node for node in large if node.id not in excluded]
    if len(allowed) == len(large):
        return Request(wanted.amounts or _MINIMAL_BUNDLE, {})
    if not allowed:
        return None
    shared = {name for node in large if node.id in excluded for name in node.resources}
    own = {name for node in allowed for name in node.resources} - shared
    markers = sorted(name for name in own if name.startswith("node:"))
    marker = {markers[turn % len(markers)]: _MARKER_AMOUNT} if markers else {}
    return Request(marker | wanted.amounts or _MINIMAL_BUNDLE, {})
