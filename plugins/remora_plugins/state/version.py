"""The version of the agent's own Ray cluster, which decides the shape of some answers."""

from remora.api import Agent, RayIdentity, Unavailable
from remora.api.provisional import home_cluster, release_of

Version = tuple[int, ...]


async def ray_version(agent: Agent) -> Version | None:
    """Stands in for the client's version, which is not sent: Ray requires the two to match."""
    home = home_cluster(agent)
    if home is None:
        return None
    try:
        identity: RayIdentity | None = await home.identity()
    except Unavailable:
        identity = home.last_identity
    return release_of(identity.version) if identity else None
