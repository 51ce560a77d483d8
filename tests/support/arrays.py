"""Steps that tests of arrays share."""

from remora.testing import eventually
from support.jobs import record
from support.plugins import write_plugins
from support.processes import until_exists
from support.reservations import noting, start_order

IN_TURN = ["0", "urgent", "1", "2", "later"]


async def submit_array(agent, spec, entrypoint="true", id="a", keys=None, **fields):
    """`keys` are policies, without their prefix."""
    metadata = {f"remora/{key}": text for key, text in {"array": spec, **(keys or {})}.items()}
    return await agent.submit(entrypoint, submission_id=id, metadata=metadata, **fields)


async def counts(agent, id="a"):
    progress = (await record(agent, id))["array"]
    names = ("running", "succeeded", "failed", "stopped")
    return {name: progress[name] for name in names if progress[name]}


async def wait_for_counts(agent, id="a", **wanted):
    async def reached():
        return await counts(agent, id) == wanted

    await eventually(reached)


async def elements(agent, id="a"):
    """Return the records of an array's elements, by index."""
    query = {"metadata": f"remora_array_id={id}", "limit": 1000}
    page = await agent.get("/remora/v1/jobs", params=query)
    return {int(job["id"].rpartition("_")[2]): job for job in page["jobs"]}


def numbers_in(path):
    return sorted(map(int, path.read_text().split())) if path.exists() else []


def patient_with_successors(tmp_path, seconds=600):
    """Return a plugin that keeps an element's room for long enough on the slowest machine."""
    code = f"from remora_plugins.jobs import successors; successors._KEEP_SECONDS = {seconds}"
    return write_plugins(tmp_path, patient=code)


async def order_around_an_array(its_agent, other, tmp_path, wanted, keys=None):
    """Return who starts when, if two more jobs come while an array has the only room."""
    order, gate = tmp_path / "order", tmp_path / "gate"
    element = noting(order, "$REMORA_ARRAY_INDEX", until_exists(gate))
    ids = [await submit_array(its_agent, "0-2%1", element, keys=keys, **wanted)]
    await eventually(order.exists)
    for name, priority in {"later": "0", "urgent": "1"}.items():
        metadata = {"remora/priority": priority}
        ids.append(await other.submit(noting(order, name), metadata=metadata, **wanted))
    gate.touch()
    return await start_order(other, order, ids)
