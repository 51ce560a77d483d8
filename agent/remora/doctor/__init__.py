"""`remora doctor`: what would keep the agent from working, found without changing anything.

Where it can, a check runs the agent's own code, so that the two cannot disagree.
"""

from collections.abc import Callable

from remora.api import ConfigError
from remora.doctor.finding import Finding, problem, skipped
from remora.doctor.metrics import check_metrics
from remora.doctor.port import check_port
from remora.doctor.ray import check_ray_python
from remora.doctor.running import find_running_agent
from remora.doctor.settings import check_plugins, check_token
from remora.doctor.state import check_state_dir
from remora.doctor.store import check_store
from remora.host.config import Config
from remora.host.http.routes import own_routes
from remora.host.plugins.registry import Registry
from remora.host.storage.state_dir import state_dir_path

_NEED_THE_CONFIG = ("port", "state", "token", "store", "ray", "metrics")


async def run_checks(load_config: Callable[[], Config]) -> dict[str, Finding]:
    try:
        config = load_config()
        registry = Registry(config, list(own_routes))
    except ConfigError as error:
        findings = {"config": problem(error, "Correct it; docs/configuration.md lists every key.")}
        return findings | dict.fromkeys(_NEED_THE_CONFIG, skipped("It needs the config."))

    settings = config.agent
    state_dir = state_dir_path(settings)
    running = await find_running_agent(settings, state_dir)
    store, cluster = await check_store(config)
    return {
        "config": check_plugins(settings, registry, running),
        "port": check_port(settings, running),
        "state": check_state_dir(state_dir, registry, running),
        "token": check_token(settings, running),
        "store": store,
        "ray": check_ray_python(settings, cluster),
        "metrics": await check_metrics(settings, registry, cluster, running),
    }
