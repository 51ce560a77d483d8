"""Finding the process that one of Ray's requests means, and the agent beside it."""

from typing import NamedTuple

from remora.api import Agent, BadRequest, Conflict, NotFound
from remora.api.provisional import Filter, RayTask, agents_by_ray_node, require_home
from remora_plugins.profiling.ray_routes import TaskQuery, WorkerQuery


class Target(NamedTuple):
    agent_id: str
    pid: int
    task: RayTask | None = None


async def find_target(agent: Agent, query: WorkerQuery | TaskQuery) -> Target:
    if isinstance(query, WorkerQuery):
        return Target(await _agent_beside(agent, await _node_of(agent, query)), query.pid)
    task = await _running_task(agent, query.task_id, query.attempt_number)
    if not (task.node_id and task.worker_pid):
        raise Conflict("Ray does not know yet which worker runs the task; ask again.")
    return Target(await _agent_beside(agent, task.node_id), task.worker_pid, task)


async def other_tasks_in_worker(agent: Agent, task: RayTask) -> list[str]:
    """Raises `Conflict` if the task has ended, since its worker may have gone on to another."""
    await _running_task(agent, task.id, task.attempt)
    if task.actor_id is None:
        return []
    found = await require_home(agent).state.tasks(
        Filter("actor_id", task.actor_id), Filter("state", "RUNNING")
    )
    return [other.id for other in found.rows if other.id != task.id]


async def _running_task(agent: Agent, id: str, attempt: int) -> RayTask:
    attempts = await require_home(agent).state.tasks(Filter("task_id", id))
    task = next((each for each in attempts.rows if each.attempt == attempt), None)
    if task is None:
        raise NotFound(f"Ray has no attempt {attempt} of the task {id}.")
    if not task.state.startswith("RUNNING"):
        raise Conflict(f"The task is {task.state}, and only one that runs can be profiled.")
    return task


async def _node_of(agent: Agent, query: WorkerQuery) -> str:
    wanted = query.node_id or query.ip
    if wanted is None:
        raise BadRequest("The query needs a node_id or an ip.")
    home = require_home(agent)
    ids = [node.id for node in await home.nodes() if node.alive and wanted in (node.id, node.ip)]
    if not ids:
        raise NotFound(f"Ray has no living node {wanted[:100]!r}.")
    if len(ids) > 1:  # Nodes on one machine share an address.
        workers = (await home.state.workers(alive=True)).rows
        ids = [w.node_id for w in workers if w.pid == query.pid and w.node_id in ids] or ids
    return ids[0]


async def _agent_beside(agent: Agent, node_id: str) -> str:
    local = await require_home(agent).local_node()
    if local and local.id == node_id:
        return agent.id
    beside = (await agents_by_ray_node(agent)).get(node_id)
    if beside is None:
        raise NotFound(f"No agent runs beside the Ray node {node_id}, so py-spy cannot run there.")
    return beside.id
