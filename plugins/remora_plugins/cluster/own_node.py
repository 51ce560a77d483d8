"""This agent's own `Node` record."""

import asyncio
import contextlib
import time
from pathlib import Path
from typing import Any

import msgspec

from remora.api import (
    Agent,
    Jobs,
    Node,
    RayCluster,
    RayNode,
    RemoraError,
    Unavailable,
    encode_json,
    now_ms,
)
from remora.api.provisional import Implementation, home_cluster

# A late heartbeat makes us look unreachable, so a slow report is sent with the next one.
_TIMEOUT_SECONDS = 1.0
_LARGEST_REPORT_BYTES = 64 * 1024
_RAYLET_START_SECONDS = 45
_LONGEST_REFRESH_SECONDS = 60


class OwnNode:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._reports: dict[str, Any] = {}
        self._asking: dict[str | None, asyncio.Task[None]] = {}
        self._instance = _instance_of(agent.state_dir)
        self.ray_node = LocalRayNode()

    def current(self) -> Node:
        """Return the record at once, with the reports of the last `refresh`."""
        status, jobs = self._agent.status(), self._agent.find(Jobs)
        return Node(
            id=status.id,
            name=status.node_name,
            url=status.url,
            version=status.version,
            start_time=status.start_time,
            heartbeat_time=now_ms(),
            draining=bool(jobs and jobs.drain_state().draining),
            ray_node_id=self.ray_node.id,
            plugins=status.plugins,
            report=dict(self._reports),
            instance=self._instance,
        )

    async def refresh(self) -> Node:
        self._asking = {source: task for source, task in self._asking.items() if not task.done()}
        for hook in self._agent.implementations("node_report"):
            if hook.plugin not in self._asking:
                self._asking[hook.plugin] = self._agent.spawn(self._ask(hook))
        if (home := home_cluster(self._agent)) and None not in self._asking:
            self._asking[None] = self._agent.spawn(self.ray_node.refresh(home))
        if self._asking:
            await asyncio.wait(self._asking.values(), timeout=_TIMEOUT_SECONDS)
        return self.current()

    async def _ask(self, hook: Implementation) -> None:
        try:
            report = encode_json(await hook())
            if len(report) > _LARGEST_REPORT_BYTES:
                raise ValueError(f"it is larger than {_LARGEST_REPORT_BYTES} bytes")
            self._reports[hook.plugin] = msgspec.json.decode(report)
            return
        except (TypeError, ValueError, RecursionError) as error:
            hook.report(f"its node_report is left out: {error}")
        except RemoraError:
            pass  # The host has shown it as that plugin's error.
        self._reports.pop(hook.plugin, None)


def _instance_of(state_dir: Path) -> str:
    boot, found = Path("/proc/sys/kernel/random/boot_id").read_text().strip(), state_dir.stat()
    return f"{boot}.{found.st_dev}.{found.st_ino}"


class LocalRayNode:
    """Finding our Ray node lists all of them, which an idle agent must not do at every beat."""

    def __init__(self) -> None:
        self._node: RayNode | None = None
        self._since = time.time()
        self._asked = 0.0
        self.refreshed = asyncio.Event()

    @property
    def id(self) -> str | None:
        return self._node.id if self._node else None

    def expect_change(self) -> None:
        self._since, self._asked = time.time(), 0.0

    async def refresh(self, home: RayCluster) -> None:
        if self._may_have_changed():
            with contextlib.suppress(Unavailable):
                self._node = await home.local_node(fresh=True)
                self._asked = time.time()
                self.refreshed.set()

    def _may_have_changed(self) -> bool:
        if self._node:
            with contextlib.suppress(OSError):
                # A raylet that starts on this machine makes its socket here, and then registers.
                changed = Path(self._node.session_dir, "sockets").stat().st_mtime
                starting = self._asked < changed + _RAYLET_START_SECONDS
                if starting or self._node.alive:
                    return starting
        now = time.time()
        return now - self._asked >= min((now - self._since) / 10, _LONGEST_REFRESH_SECONDS)
