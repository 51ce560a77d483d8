"""Whether this node's Ray pushes its metrics where the agent will listen."""

from remora.api import AgentSettings
from remora.doctor.finding import Finding, ok, skipped, warning
from remora.doctor.store import ClusterFacts
from remora.host.plugins.registry import Registry

_FLAG = "--dashboard-agent-grpc-port"
_EXAMPLE_PORT = 8266


def check_metrics(
    settings: AgentSettings, registry: Registry, cluster: ClusterFacts | None
) -> Finding:
    plugin = registry.plugins.get("ray_metrics")
    if plugin is None or plugin.state != "running":
        return skipped("The plugin ray_metrics is off.")
    if not settings.gcs_address or "://" in settings.gcs_address:
        return ok("The agent is not on a GCS, so it has no Ray node to check.")
    if cluster is None or (setup := cluster.metrics) is None:
        return skipped("It needs a live Ray node on this machine.")
    if setup.full:
        return ok("This node has ray[default], whose own agent exports its metrics.")
    configured = getattr(plugin.settings, "port", None)
    if setup.port is None:
        return warning(
            f"Ray was started without {_FLAG}, so /metrics lacks its tasks, actors and resources.",
            f"Add {_FLAG}={configured or _EXAMPLE_PORT} to `ray start`, and start the agent first; "
            "or set enabled = false under [ray_metrics].",
        )
    if configured not in (None, setup.port):
        return warning(
            f"Ray pushes its metrics to port {setup.port}, and [ray_metrics] has {configured}.",
            f"Give {_FLAG} and that setting the same port.",
        )
    return ok(f"Ray pushes its metrics to port {setup.port}.")
