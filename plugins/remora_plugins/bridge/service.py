"""The `Bridge` service: one helper at a time, for the cluster that is at our address now."""

from pathlib import Path
from typing import Any

from remora.api import Agent, Duration, NotSupported, RayClusters, Settings, Unavailable
from remora_plugins.bridge.process import HelperProcess


class BridgeSettings(Settings, frozen=True):
    idle_timeout: Duration = Duration(60)
    start_timeout: Duration = Duration(60)

    def __post_init__(self) -> None:
        if not (self.idle_timeout and self.start_timeout):
            raise ValueError("idle_timeout and start_timeout must be above zero")


class OnDemandBridge:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._settings = agent.settings(BridgeSettings)
        self._helper: HelperProcess | None = None
        self._session: str | None = None

    @property
    def running(self) -> bool:
        return self._helper is not None and self._helper.alive

    async def call(self, script: Path, function: str, *, timeout: float, **arguments: Any) -> Any:
        helper = await self._current_helper()
        return await helper.call(script, function, arguments, timeout)

    async def _current_helper(self) -> HelperProcess:
        home = self._agent.require(RayClusters).home
        if home is None:
            raise NotSupported("This needs Ray; start the agent with --gcs-address HOST:PORT.")
        # Also detects an outage at once, where Ray's own client would wait for a minute.
        session = (await home.identity()).session
        if helper := self._helper_for(session):
            return helper
        node = await home.local_node()
        if node is None or not node.alive:
            raise Unavailable(f"The Ray cluster at {home.address} has no live node here.")
        return self._helper_for(session) or self._start(home.address, node.ip, session)

    def _helper_for(self, session: str) -> HelperProcess | None:
        if self._helper and self._session != session:
            self._helper.end("Ray's head was replaced.")
        return self._helper if self.running else None

    def _start(self, address: str, node_ip: str, session: str) -> HelperProcess:
        helper = HelperProcess(
            self._agent,
            start_timeout=self._settings.start_timeout,
            idle_timeout=self._settings.idle_timeout,
        )
        self._agent.spawn(helper.run(address, node_ip))
        self._helper, self._session = helper, session
        return helper
