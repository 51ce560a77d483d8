"""Steps that tests of arrays share."""

from remora.testing import eventually
from support.jobs import record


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
