"""Ray's metrics: where a node pushes them, and how they get into `/metrics`."""

import contextlib
import re
from collections.abc import Set
from pathlib import Path
from typing import NamedTuple, Protocol

from remora.api.child_process import child_process
from remora.api.ray import RayCluster, find_raylet
from remora.model.ray import RayNode

# Ray's own test imports all of its dashboard's libraries, which takes a second.
_IS_FULL = (
    "import importlib.util as u;"
    "raise SystemExit(3 * all(map(u.find_spec, ['ray', 'aiohttp_cors', 'prometheus_client'])))"
)


class Exposition(NamedTuple):
    """One metric that is already in Prometheus's text format, which a `metrics` hook may give.

    It is left out if another metric has one of its names.
    """

    names: Set[str]
    text: bytes


class RayMetrics(Protocol):
    """The service that exports the metrics of private heads, each known by its `--temp-dir`."""

    async def listen(self, temp_dir: Path) -> int | None:
        """Return the `--dashboard-agent-grpc-port` for a head that is about to start.

        None means that it must not get the flag, because Ray's full agent would want the port.
        """

    def resume(self, temp_dir: Path) -> None:
        """Listen again for a head that an earlier agent started."""

    def forget(self, temp_dir: Path) -> None: ...


class MetricsSetup(NamedTuple):
    port: int | None
    """Where the node's processes push their metrics."""
    raylet_pid: int | None = None
    """None if the raylet is in another container."""
    full: bool = False
    """Whether the node is known to run the agent of `ray[default]`, which takes the metrics."""


async def metrics_setup(cluster: RayCluster, node: RayNode) -> MetricsSetup:
    """The raylet's command comes first, because an older Ray's node record has no such port."""
    import asyncio

    if pid := await asyncio.to_thread(find_raylet, node):
        with contextlib.suppress(OSError):
            command = Path(f"/proc/{pid}/cmdline").read_bytes()
            if flag := re.search(rb"\0--metrics-agent-port=(-?\d+)", command):
                port, minimal = int(flag[1]), re.search(rb" --minimal[ \0]", command)
                return MetricsSetup(port if port > 0 else None, pid, full=not minimal)
    setup = (await cluster.state.node_setups()).get(node.id)
    return MetricsSetup(setup.metrics_port if setup else None)


def head_address(temp_dir: Path) -> str | None:
    """Return a head's GCS address. `ray start` writes this file last, once the head is up."""
    try:
        return (temp_dir / "ray_current_cluster").read_text().strip() or None
    except OSError:
        return None


async def has_full_ray(python: Path) -> bool:
    """Return whether an interpreter has `ray[default]`, whose node dies if its port is taken."""
    from subprocess import DEVNULL

    with contextlib.suppress(OSError):
        async with child_process(str(python), "-c", _IS_FULL, cwd="/", stderr=DEVNULL) as process:
            return await process.wait() == 3
    return False
