"""Reading what both lists and summaries are made of, with the filters that Ray can apply."""

from remora.api import Agent
from remora.api.provisional import Listing, RayActorDetails, RayObject, RayTask, require_home
from remora_plugins.state.selection import Selection


async def tasks(agent: Agent, selection: Selection, *, drivers: bool = False) -> Listing[RayTask]:
    filters = selection.filters_on("job_id", "task_id", "actor_id", "name", "state")
    return await require_home(agent).state.tasks(*filters, drivers=drivers)


async def actors(agent: Agent, selection: Selection) -> Listing[RayActorDetails]:
    return await require_home(agent).state.actors(*selection.filters_on("actor_id", "job_id"))


async def objects(agent: Agent, selection: Selection) -> Listing[RayObject]:
    listing = await require_home(agent).state.objects()
    if listing.rows and not any(each.call_site for each in listing.rows):
        selection.warnings.append(
            "To see where each object was made, start Ray and its drivers with "
            "RAY_record_ref_creation_sites=1."
        )
    return listing
