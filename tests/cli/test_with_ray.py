"""The commands beside a real cluster."""

import re

from remora.testing import eventually
from support.commands import assert_refused, json_of, run
from support.ray import run_in


async def test_a_gcs_address_leads_to_the_heads_agent(minimal_ray, start_agent):
    agent = await minimal_ray.start_agent(start_agent)
    only_gcs = {"REMORA_ADDRESS": None, "RAY_ADDRESS": minimal_ray.address}

    await eventually(lambda: agent.url in run(agent, "status", **only_gcs).stdout)

    assert_refused(run(agent, "status", **only_gcs, RAY_AUTH_TOKEN="wrong"), "GCS", "token")


async def test_plain_drivers_are_listed_among_submissions(minimal_ray, start_agent):
    agent = await minimal_ray.start_agent(start_agent)
    await agent.run("true", submission_id="before")
    script = "import ray; ray.init(runtime_env={'env_vars': {'KEY': 'hunter' + str(2)}})"
    done = await run_in("minimal", "python", "-c", script, env={"RAY_ADDRESS": minimal_ray.address})
    assert done.returncode == 0, done.stderr
    await agent.run("true", submission_id="after")

    first = await json_of(agent, "job", "list", "--limit", "2")
    [driver] = first["drivers"]
    rest = await json_of(agent, "job", "list", "--cursor", first["next_cursor"])
    assert ([job["id"] for job in rest["jobs"]], rest["drivers"]) == (["before"], [])
    rows = (await agent.cli("job", "list")).stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["after", driver["job_id"], "before"]
    assert (await json_of(agent, "job", "list", "--status", "FAILED"))["drivers"] == []

    shown = (await agent.cli("job", "status", driver["job_id"])).stdout
    assert re.search("Type +DRIVER", shown)
    assert "hunter2" not in shown + str(driver)
    assert "hunter2" in (await agent.cli("job", "status", "--reveal", driver["job_id"])).stdout
    assert "hunter2" in (await agent.cli("job", "list", "--reveal", "--json")).stdout


async def test_nodes_are_listed_and_a_silent_one_is_forgotten(minimal_ray, start_agent):
    agent = await minimal_ray.start_agent(start_agent, node="stays")
    other = await minimal_ray.start_agent(start_agent, node="goes away")

    async def states():
        return {node["name"]: node["state"] for node in await json_of(agent, "nodes")}

    async def both_alive():
        return (await states()).items() >= {("stays", "alive"), ("goes away", "alive")}

    await eventually(both_alive)
    assert re.search(f"(?m)^goes away +alive +{other.url} ", (await agent.cli("nodes")).stdout)
    assert_refused(await agent.cli("nodes", "forget", "goes away"), "goes away")

    await other.kill()
    assert (await agent.cli("nodes", "forget", "goes away")).returncode == 0
    assert (await states()).get("goes away", "dead") == "dead"
