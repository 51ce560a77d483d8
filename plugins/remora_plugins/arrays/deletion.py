"""Deleting the elements of an array, here and on the agents that they were handed to."""

import contextlib

from remora.api import Agent, BadRequest, Jobs, NotFound, RemoraError, Unavailable
from remora.api.provisional import element_id
from remora_plugins.arrays.elements import element_uid
from remora_plugins.arrays.table import ElementTable


async def delete_elements(agent: Agent, array_uid: str, array_id: str) -> None:
    """Raise `Unavailable`, and so be called again, while an element is left anywhere."""
    jobs, table = agent.require(Jobs), ElementTable(agent.journal, array_uid)
    for page in table.pages():
        here = [row for row in page if not row.moved_to]
        await jobs.delete_many([element_uid(array_uid, row.number) for row in here])
        await table.delete(here)

    problems: dict[str | None, RemoraError] = {}
    for page in table.pages():
        gone = []
        for row in (row for row in page if row.moved_to not in problems):
            id, uid = element_id(array_id, row.number), element_uid(array_uid, row.number)
            try:
                await _delete_moved(jobs, id, uid)
                gone.append(row)
            except RemoraError as error:
                problems[row.moved_to] = error
        await table.delete(gone)
    for problem in problems.values():
        raise Unavailable(f"An element of {array_id!r} cannot be deleted yet. {problem}")


async def _delete_moved(jobs: Jobs, id: str, uid: str) -> None:
    with contextlib.suppress(NotFound, BadRequest):
        element = await jobs.resolve(id)
        if element.uid == uid:
            if not element.status.final:  # Its agent was declared dead, and has come back.
                await jobs.stop_any(id)
            await jobs.delete_any(id)
