"""A RayJob with a `clusterSelector`, on two real nodes."""

import signal

from remora.testing import eventually
from support.processes import until_exists
from support.ray import Ray


async def test_a_job_that_ray_places_on_another_node_is_followed_and_deleted_there(
    start_agent, rayjobs_of, tmp_path
):
    driver = "python -c 'import ray; ray.init(); print(\"nodes:\", len(ray.nodes()))'"
    spec = {"entrypointResources": '{"disk": 1}', "shutdownAfterJobFinishes": True}
    with Ray("minimal") as ray:
        ray.start_head()
        ray.add_node("side", '--resources={"disk": 2}')
        side = await ray.start_agent(start_agent, node="side")
        rayjobs = rayjobs_of(await ray.start_agent(start_agent))
        await rayjobs.apply("ends", f"{until_exists(tmp_path / 'gate')}; {driver}", **spec)
        await rayjobs.apply("endless", "sleep 1000", **spec)
        for name in ("ends", "endless"):
            status = await rayjobs.until(name, jobStatus="RUNNING")
            assert (await side.job(status["jobId"]))["driver_agent_http_address"] == side.url

        await rayjobs.agent.kill()
        (tmp_path / "gate").touch()
        await rayjobs.agent.start()
        await rayjobs.until("ends", jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")
        assert "nodes: 2" in await rayjobs.log("ends")

        await rayjobs.cli("delete", "endless")
        # The delete is retried for an agent that is down, and across a restart.
        await side.kill(signal.SIGTERM)
        await rayjobs.cli("delete", "ends")
        assert not await rayjobs.exists("ends")
        await rayjobs.agent.restart(signal.SIGKILL)
        await side.start()

        async def no_submission_is_left():
            return not any(job["submission_id"] for job in await side.get("/api/jobs/"))

        await eventually(no_submission_is_left)
        assert [node.poll() for node in ray.nodes] == [None, None]
