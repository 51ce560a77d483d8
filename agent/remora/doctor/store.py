"""The cluster store, reached through the plugin that the agent would use."""

import contextlib
import copy
import sys
import tempfile
from dataclasses import dataclass

import msgspec

from remora import api
from remora.api.provisional import MetricsSetup, metrics_setup
from remora.doctor.finding import Finding, ok, problem, skipped
from remora.host.config import Config
from remora.host.errors import StartupError
from remora.host.host import Host
from remora.host.http.token import existing_token

_ANSWER_SECONDS = api.Duration(5)


@dataclass(frozen=True)
class ClusterFacts:
    ray_version: str
    local_node: api.RayNode | None
    metrics: MetricsSetup | None


async def check_store(config: Config) -> tuple[Finding, ClusterFacts | None]:
    """Also return what the store says of Ray, if it is a GCS that answers."""
    try:
        existing_token(config.agent)
    except api.ConfigError:
        return skipped("It needs the token."), None
    async with contextlib.AsyncExitStack() as stack:
        try:
            host = Host(
                _scratch_config(config, stack.enter_context(tempfile.TemporaryDirectory())), stack
            )
        except (OSError, StartupError) as error:
            return skipped(f"It needs a temporary directory and a loopback port: {error}"), None
        try:
            await host.open_store()
            await host.store.ping()
            cluster = await _read_cluster(host)
        except StartupError as refusal:
            return problem(refusal, "Give this node the store's own token or password."), None
        except api.Unavailable as error:
            return problem(error, "Start the store, or correct gcs_address or the firewall."), None
        except api.RemoraError as error:
            return problem(error, "Correct gcs_address, or the store's settings."), None
    if host.store.address is None:
        return ok(f"The agent runs alone, on the {host.store.kind} store."), None
    return ok(f"The {host.store.kind} store at {host.store.address} answers."), cluster


def _scratch_config(config: Config, scratch: str) -> Config:
    """Return the config of a host that does not touch the agent's port, state or token."""
    copied = copy.copy(config)
    copied.agent = msgspec.structs.replace(
        config.agent,
        state_dir=scratch,
        listen="127.0.0.1:0",
        advertise_address=None,
        ray_python=sys.executable,
        # The token is still sent to the store, but a missing one is not created.
        auth=False,
        tls_cert=None,
        tls_key=None,
        tls_ca=None,
        store_timeout=max(config.agent.store_timeout, _ANSWER_SECONDS),
    )
    return copied


async def _read_cluster(host: Host) -> ClusterFacts | None:
    clusters = next(iter(host.views.values())).find(api.RayClusters)
    if not (clusters and clusters.home):
        return None
    identity, node = await clusters.home.identity(), await clusters.home.local_node()
    metrics = await metrics_setup(clusters.home, node) if node and node.alive else None
    return ClusterFacts(identity.version, node, metrics)
