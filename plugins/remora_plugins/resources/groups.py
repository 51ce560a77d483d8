"""Reservations as Ray holds them: detached placement groups of one bundle, found by name."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

from remora.api import Agent, Bridge, Job, RayPlacementGroup, Unavailable
from remora.api.provisional import Placement, require_home
from remora_plugins.resources.shared_read import SharedRead

HOLD_KIND = "placement_group"

_SCRIPT = Path(__file__).with_name("in_ray.py")
_NAME = re.compile(r"remora/([^/]+)/([^/]+)/([0-9]{1,9})/([^/]+)")
_POOLED = "@"
_CHANGE_SECONDS = 30
_PROBE_SECONDS = 90


class GroupName(NamedTuple):
    """Says which agent asked for a group, and for which job. Other jobs may have it later.

    The first release wrote the agent's id and the job's uid as they are, and removes such a group
    once that job has ended. It leaves a group alone if it knows neither.
    """

    creator: str
    uid: str
    attempt: int
    job_id: str

    @classmethod
    def new(cls, agent: Agent, job: Job) -> Self:
        return cls(f"{_POOLED}{agent.id}", secrets.token_hex(8), job.attempt, job.id)

    @property
    def pooled(self) -> bool:
        return self.creator.startswith(_POOLED)

    @property
    def agent_id(self) -> str:
        return self.creator.removeprefix(_POOLED)

    @classmethod
    def parse(cls, name: str) -> Self | None:
        match = _NAME.fullmatch(name)
        return cls(match[1], match[2], int(match[3]), match[4]) if match else None

    def __str__(self) -> str:
        return "/".join(["remora", *map(str, self)])


def node_of(group: RayPlacementGroup) -> str | None:
    return group.bundles[0].node_id if group.state == "CREATED" else None


class Groups:
    """Changes go through the bridge. Reads go to the GCS, so that waiting needs no bridge."""

    def __init__(self, agent: Agent, request_sweep: Callable[[], None]) -> None:
        self._agent = agent
        self._request_sweep = request_sweep
        self._changing: dict[str, asyncio.Task[Any]] = {}
        self.live = SharedRead(self._read_live)
        self.changed = asyncio.Event()

    async def place(
        self, name: str, bundle: dict[str, float], selector: dict[str, str]
    ) -> str | None:
        """Ask for a bundle unless it is placed already. Return its node, if it has one by now."""
        node_id: str | None = await self._change("place", name, bundle=bundle, selector=selector)
        return node_id

    async def remove(self, name: str, id: str | None = None) -> None:
        """With `id`, a later group of the same name is left alone."""
        await self._change("remove", name, id=id)

    async def start_bridge(self) -> None:
        """That takes most of a second, which the next job would wait for at a removal."""
        with contextlib.suppress(Unavailable):
            bridge = self._agent.require(Bridge)
            if not bridge.running:
                await bridge.call(_SCRIPT, "connect", timeout=_CHANGE_SECONDS)

    async def placement_here(self, name: str, bundle: dict[str, float]) -> Placement:
        if bundle.keys() <= {"CPU", "memory"}:
            return Placement(agent_id=self._agent.id)
        variables, slots = await self._agent.require(Bridge).call(
            _SCRIPT, "find_devices", timeout=_PROBE_SECONDS, name=name, bundle=bundle
        )
        return Placement(agent_id=self._agent.id, env=variables, gpu_slots=slots)

    async def wait_for_change(self, name: str) -> None:
        """Wait for a change in progress, whose caller may have been cancelled."""
        while change := self._changing.get(name):
            await asyncio.wait([change])

    async def _change(self, function: str, name: str, **arguments: object) -> Any:
        """Serialize the changes to one name, so that a removal cannot overtake a creation."""

        def finished(change: asyncio.Task[Any]) -> None:
            del self._changing[name]
            self.changed.set()
            if not change.cancelled() and isinstance(change.exception(), Unavailable):
                self._request_sweep()  # The request may still be on its way to the GCS.

        await self.wait_for_change(name)
        bridge = self._agent.require(Bridge)
        call = bridge.call(_SCRIPT, function, timeout=_CHANGE_SECONDS, name=name, **arguments)
        change = self._changing[name] = asyncio.create_task(call)
        change.add_done_callback(finished)
        return await asyncio.shield(change)

    async def _read_live(self) -> dict[str, RayPlacementGroup]:
        """Ours are by name, and the others by id."""
        live = await require_home(self._agent).state.live_groups()
        return {group.name if GroupName.parse(group.name) else group.id: group for group in live}
