"""Saying why a job waits."""

from collections.abc import Sequence

from remora.api.provisional import WaitCause
from remora_plugins.resources.amounts import describe
from remora_plugins.resources.lines import Need
from remora_plugins.resources.rooms import Room

DRAINED = "it is drained"
NO_AGENT = "it has no agent"
SILENT = "its agent does not answer"


def waiting_for(need: Need) -> str:
    return f"Waiting for {describe(need.shape.resources) or 'a place to run'}"


def explain(need: Need, cause: WaitCause, rooms: Sequence[Room]) -> str:
    if cause == "no_node" and need.only:
        why = "the job must stay on this node, which does not offer that"
    elif cause == "no_node":
        why = "no node of the cluster offers that"
    elif cause == "no_agent":
        large = [room for room in rooms if room.can_hold(need.shape)]
        room = min(large, key=lambda room: room.agent != need.only)
        why = f"the node {room.name} offers that, but {room.obstacle_to(need)}"
        if need.only and any(other is not room and not other.obstacle for other in large):
            why += ", and the job cannot move to another"
    elif cause == "slot" and need.only:
        why = "this node has no free slot"
    elif cause == "slot":
        why = "no node that could run the job has a free slot"
    elif cause == "turn" and any(room.is_kept_for_ray(need.shape) for room in rooms):
        why = "what is free is set aside for Ray's own tasks, actors or placement groups"
    elif cause == "turn":
        why = "what is free is set aside for work that is ahead in the queue"
    else:
        why = "the nodes that offer that are busy"
    return f"{waiting_for(need)}: {why}."
