"""What the agents know. With many jobs or a silent peer, that may take longer than a snapshot."""

from remora.api import Agent, Cluster, Node
from remora_plugins.snapshot import submissions
from remora_plugins.snapshot.single_flight import SingleFlight
from remora_plugins.snapshot.submissions import Shortlist


class Agents:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.nodes = SingleFlight(agent, self._list_nodes)
        self.own_jobs = SingleFlight(agent, lambda: submissions.of_this_agent(agent))
        self.other_jobs = SingleFlight(agent, self._list_other_jobs)

    async def _list_nodes(self) -> list[Node]:
        return await self._agent.require(Cluster).nodes() if self._agent.store.shared else []

    async def _list_other_jobs(self) -> Shortlist:
        found = await submissions.of_peers(self._agent)
        # Afterwards, because the listing is what finds out that a peer is silent.
        found.silent = silent(await self._list_nodes())
        return found


def silent(nodes: list[Node]) -> dict[str, str]:
    """Return the nodes of which we have only the store's copy, by name, and why."""
    return {node.name: str(node.state_message) for node in nodes if node.state == "unreachable"}
