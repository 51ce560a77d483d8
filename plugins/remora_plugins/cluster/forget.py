"""`remora nodes forget`: an operator declares an agent dead."""

from remora.api import Agent, Conflict, Node, NotFound, now_ms
from remora_plugins.cluster import records
from remora_plugins.cluster.membership import Membership, as_dead, beats_again
from remora_plugins.cluster.settings import ClusterSettings

_LONGEST_WATCH_MS = 45_000  # A client waits for a minute.


async def forget(agent: Agent, membership: Membership, name: str) -> list[Node]:
    """Give up on the silent agents that have a name or an id."""
    named = [node for node in await membership.others() if name in (node.name, node.id)]
    if not named and name in membership.unregistered:
        # It has not come back since the store was replaced, and a hand-over waits for it.
        named = [
            Node(
                id=name,
                name=name,
                url="",
                version="",
                state="dead",
                start_time=0,
                heartbeat_time=now_ms(),
            )
        ]
    if not named and name not in (agent.node_name, agent.id):
        raise NotFound(f"No agent is named {name[:200]!r}; see `remora nodes`.")
    probed = await membership.probe(named, trust_heartbeats=False)
    silent = [stored for stored, now in zip(named, probed, strict=True) if now.state != "alive"]
    if not silent:
        raise Conflict(f"The agent on {name!r} is alive; stop it before you forget it.")
    gone = [node for node in silent if not await _may_still_beat(agent, node)]
    if not gone:
        raise Conflict(
            f"The agent on {name!r} cannot be reached from here, but its heartbeat is fresh, "
            "so its jobs may be running; stop it before you forget it."
        )
    forgotten = [as_dead(node, "was forgotten by an operator") for node in gone]
    for node in forgotten:
        await agent.store.put(records.forgotten_key(node.id), records.encode(node))
        await agent.store.delete(records.agent_key(node.id))
    return forgotten


async def _may_still_beat(agent: Agent, stored: Node) -> bool:
    """An agent that was stopped has said so. Any other may be alive, and cut off only from us."""
    age_ms = agent.settings(ClusterSettings).overdue_ms(stored)
    too_long = stored.heartbeat_time + age_ms - now_ms() > _LONGEST_WATCH_MS
    return stored.state == "alive" and (too_long or await beats_again(agent, stored, age_ms))
