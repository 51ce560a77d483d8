"""What can be answered without the bridge, and the calls to it for the rest."""

import asyncio
from pathlib import Path
from typing import Any

from remora.api import Agent, Bridge, NotSupported, Unavailable
from remora.api.provisional import child_process, home_cluster

_SCRIPT = Path(__file__).with_name("in_ray.py")
_CONTROLLER = ("serve", "SERVE_CONTROLLER_ACTOR")
_READ_SECONDS = 60
_CHANGE_SECONDS = 180
_FIND_SECONDS = 20
_NOT_RUNNING: dict[str, Any] = {
    "controller_info": {},
    "proxies": {},
    "applications": {},
    "target_capacity": None,
}
# Importing Serve takes seconds. These are Ray and what its `serve` extra adds in every version.
_FIND_SERVE = """
import importlib.util, sys
sys.exit(not all(map(importlib.util.find_spec, ["ray", "aiohttp", "fastapi", "uvicorn"])))
"""


class Relay:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._installed = False
        self._was_running = False
        self._changing = asyncio.Lock()

    async def details(self, api_type: str | None) -> dict[str, Any]:
        await self._require_serve()
        return await self.details_if_running(api_type) or _NOT_RUNNING

    async def details_if_running(self, api_type: str | None = None) -> dict[str, Any] | None:
        if not await self._may_be_running():
            return None
        details: dict[str, Any] | None = await self._call(
            "details", _READ_SECONDS, api_type=api_type
        )
        self._was_running = details is not None
        return details

    async def deploy(self, config: dict[str, Any]) -> None:
        await self._require_serve()
        async with self._changing:
            await self._call("deploy", _CHANGE_SECONDS, config=config)

    async def shut_down(self) -> None:
        await self._require_serve()
        async with self._changing:
            if await self._may_be_running():
                await self._call("shut_down", _CHANGE_SECONDS)
                self._was_running = False

    async def _may_be_running(self) -> bool:
        bridge, home = self._agent.find(Bridge), home_cluster(self._agent)
        # A cluster can have very many actors, so list them only to avoid starting a bridge.
        if self._was_running and bridge and bridge.running:
            return True
        actors = await home.actors() if home else []
        return any((a.namespace, a.name) == _CONTROLLER and a.state != "DEAD" for a in actors)

    async def _call(self, function: str, timeout: float, **arguments: object) -> Any:
        bridge = self._agent.require(Bridge)
        try:
            return await bridge.call(_SCRIPT, function, timeout=timeout, **arguments)
        except NotSupported as error:
            raise NotSupported(f"{self._not_installed()} {error}") from None

    async def _require_serve(self) -> None:
        if home_cluster(self._agent) is None:
            raise NotSupported(
                'Serve needs a Ray cluster: `pip install "ray[serve]"`, start Ray, and start '
                "the agent with --gcs-address HOST:PORT."
            )
        self._installed = self._installed or await self._is_installed()
        if not self._installed:
            raise NotSupported(self._not_installed())

    def _not_installed(self) -> str:
        python = self._agent.ray_python
        return f'Serve is not installed for {python}; run `pip install "ray[serve]"` there.'

    async def _is_installed(self) -> bool:
        python, env = self._agent.ray_python, self._agent.child_environment()
        try:
            async with child_process(python, "-c", _FIND_SERVE, env=env, cwd="/") as process:
                return await asyncio.wait_for(process.wait(), _FIND_SECONDS) == 0
        except OSError as error:
            cause = error.strerror or "it does not answer"
            raise Unavailable(f"The interpreter {python} cannot be run: {cause}.") from None
