"""Whether this node's Ray pushes its metrics where the agent will listen."""

from remora.api import AgentSettings
from remora.doctor.finding import Finding, ok, skipped, warning
from remora.doctor.running import RunningAgent, read_route
from remora.doctor.store import ClusterFacts
from remora.host.plugins.registry import Registry

_FLAG = "--dashboard-agent-grpc-port"
_EXAMPLE_PORT = 8266


async def check_metrics(
    settings: AgentSettings,
    registry: Registry,
    cluster: ClusterFacts | None,
    running: RunningAgent | None,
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
    scrape = (
        await read_route(running.address, settings, "/metrics")
        if running and running.address
        else None
    )
    if scrape is None or scrape[0] != 200:
        return ok(f"Ray was told to push its metrics to port {setup.port}.")
    if b"\nray_resources{" not in scrape[1]:
        return warning(
            f"The agent has no metrics from the raylet, which should push to port {setup.port}.",
            "If this lasts a minute, restart this node's Ray: it stops looking for the agent "
            "30 s after it starts.",
        )
    return ok(f"Ray pushes its metrics to port {setup.port}.")
