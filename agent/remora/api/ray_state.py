"""Asking a Ray cluster what it is doing. An error is raised, and never becomes an empty list."""

from typing import Protocol

from remora.model.ray import RayPlacementGroup
from remora.model.ray_state import (
    Filter,
    Listing,
    RayActorDetails,
    RayEvent,
    RayGroupDetails,
    RayNodeSetup,
    RayNodeStats,
    RayObject,
    RayRuntimeEnv,
    RayTask,
    RayUsage,
    RayWorker,
)


class RayState(Protocol):
    """`RayCluster.state`. Calls have a time limit, and raise `Unavailable` without an answer."""

    async def tasks(
        self, *filters: Filter, limit: int = 10_000, drivers: bool = False
    ) -> Listing[RayTask]:
        """Return the newest task attempts that pass the filters.

        The columns are `job_id`, `task_id`, `actor_id`, `name` and `state`. Before Ray 2.41 the
        GCS applies only one id, and the other filters see only the newest 10,000.
        """

    async def actors(self, *filters: Filter) -> Listing[RayActorDetails]:
        """The columns are `actor_id`, `job_id` and `state`."""

    async def placement_groups(self) -> list[RayGroupDetails]: ...

    async def live_groups(self) -> list[RayPlacementGroup]:
        """Return the placement groups that are not removed."""

    async def stranded_groups(self) -> list[RayPlacementGroup]:
        """Return those removed while they were being placed, whose nodes may not know that."""

    async def workers(self, *, alive: bool | None = None) -> Listing[RayWorker]: ...

    async def objects(self) -> Listing[RayObject]:
        """Return up to 10,000 references from each living node."""

    async def runtime_envs(self) -> Listing[RayRuntimeEnv]: ...

    async def node_setups(self) -> dict[str, RayNodeSetup]:
        """Return those of the living nodes, by id."""

    async def node_stats(self, node_id: str) -> RayNodeStats:
        """Ask a raylet, which asks each of its workers. Raises `NotFound` for no living node."""

    async def usage(self) -> RayUsage: ...


class RayEvents(Protocol):
    """The service that gathers the event files of the home cluster's nodes."""

    async def recent(self) -> Listing[RayEvent]:
        """Return the newest 10,000 events, oldest first."""
