"""Jobs and drivers on real minimal clusters, of the oldest and the newest supported Ray."""

import shlex

import pytest

from remora.testing import eventually
from support.processes import until_exists
from support.ray import Ray, run_in

VERSIONS = {"minimal": "2.61.0", "old-minimal": "2.9.3"}
PRINT_ID = "import ray; ray.init(); print('id', ray.get_runtime_context().get_job_id())"


@pytest.fixture(scope="module", params=VERSIONS)
def ray(request):
    with Ray(request.param) as ray:
        ray.start_head()
        yield ray


def ids_in(output):
    return [line.split()[1] for line in output.splitlines() if line.startswith("id ")]


async def test_version_and_health_describe_the_cluster(ray, start_agent):
    agent = await ray.start_agent(start_agent)

    version = await agent.get("/api/version")
    assert version["ray_version"] == VERSIONS[ray.environment]
    assert (ray.temp_dir / version["session_name"]).is_dir()
    health = await agent.request("GET", "/api/healthz", headers={})
    assert (health.status, health.text) == (200, "raylet: success\ngcs: success")


async def test_a_job_with_two_drivers_shows_the_last_and_answers_to_both(
    ray, start_agent, tmp_path
):
    agent = await ray.start_agent(start_agent)
    driver = f"python -c {shlex.quote(PRINT_ID)}"
    id = await agent.submit(f"{driver}; {driver}; echo done; {until_exists(tmp_path / 'gate')}")

    async def log_once_done():
        return "done" in (log := await agent.logs(id)) and log

    first, second = ids_in(await eventually(log_once_done, 180))

    async def shows_the_last_driver():
        return (await agent.job(id))["job_id"] == second

    await eventually(shows_the_last_driver)
    (tmp_path / "gate").touch()

    job = await agent.wait_until(id, "SUCCEEDED")
    assert job["job_id"] == job["driver_info"]["id"] == second
    assert job["driver_info"]["pid"].isdigit()
    assert len(job["driver_node_id"]) == 56
    assert await agent.job(first) == await agent.job(second) == job
    assert await agent.logs(first) == await agent.logs(id)
    assert [j for j in await agent.get("/api/jobs/") if j["job_id"] in (first, second)] == [job]


async def test_a_reused_id_does_not_inherit_the_deleted_jobs_driver(ray, start_agent):
    agent = await ray.start_agent(start_agent)
    [old] = ids_in(await agent.run(f"python -c {shlex.quote(PRINT_ID)}", submission_id="again"))
    (await agent.request("DELETE", "/api/jobs/again")).json()

    await agent.run("true", submission_id="again")

    assert (await agent.job("again"))["job_id"] is None
    assert (await agent.request("GET", f"/api/jobs/{old}")).status == 404


async def test_a_plain_driver_is_listed_and_cannot_be_stopped(ray, start_agent):
    agent = await ray.start_agent(start_agent)
    ran = await run_in(ray.environment, "python", "-c", PRINT_ID, env={"RAY_ADDRESS": ray.address})
    [id] = ids_in(ran.stdout)

    driver = await agent.wait_until(id, "SUCCEEDED")

    assert (driver["type"], driver["submission_id"]) == ("DRIVER", None)
    assert "ray.init()" in driver["entrypoint"]
    assert driver in await agent.get("/api/jobs/")
    for method, tail in [("POST", "/stop"), ("DELETE", ""), ("GET", "/logs")]:
        reply = await agent.request(method, f"/api/jobs/{id}{tail}")
        assert (reply.status, "plain driver" in reply.text) == (400, True)
