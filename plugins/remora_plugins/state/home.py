"""The agent's own Ray cluster, which is the one that the state API describes."""

import re

from remora.api import Agent, NotSupported, RayCluster, RayIdentity, Unavailable
from remora.api.provisional import home_cluster

Version = tuple[int, ...]


def require_home(agent: Agent) -> RayCluster:
    if home := home_cluster(agent):
        return home
    raise NotSupported("This agent has no Ray cluster; give it Ray's GCS as --gcs-address.")


async def ray_version(agent: Agent) -> Version | None:
    """Stands in for the client's version, which is not sent: Ray requires the two to match."""
    home = home_cluster(agent)
    if home is None:
        return None
    try:
        identity: RayIdentity | None = await home.identity()
    except Unavailable:
        identity = home.last_identity
    return tuple(map(int, re.findall("[0-9]+", identity.version))) if identity else None
