"""The agent's own Ray cluster, which is the one that the UI shows."""

from remora.api import Agent, NotSupported, RayCluster
from remora.api.provisional import home_cluster


def require_home(agent: Agent) -> RayCluster:
    if home := home_cluster(agent):
        return home
    raise NotSupported(
        "Ray's dashboard shows a Ray cluster, and this agent has none. Start Ray, and give the "
        "agent its GCS as --gcs-address."
    )
