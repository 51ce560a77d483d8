"""An agent and the dashboard of ray[default], on one cluster."""

import aiohttp

from remora.testing import eventually
from support.processes import free_port, until_exists
from support.ray import TOKEN, Ray

DRIVER = "python -c 'import ray; ray.init()'"


async def test_each_runs_its_own_jobs_and_the_dashboards_are_read_only_here(
    start_agent, ray_cli, tmp_path
):
    port = free_port()
    waiting = f"{DRIVER}; echo connected; {until_exists(tmp_path / 'gate')}"
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with Ray("full") as ray:
        ray.start_head(f"--dashboard-port={port}")
        agent = await ray.start_agent(start_agent)
        await eventually(lambda: "clients keep going there" in agent.output)
        # Ours runs first: at its first request, Ray's job agent fails what it did not start.
        await agent.submit(waiting, submission_id="ours")
        await agent.wait_until("ours", "RUNNING")

        submit = (
            "job",
            "submit",
            "--no-wait",
            "--submission-id=theirs",
            '--metadata-json={"a":"b"}',
        )
        environment = '--runtime-env-json={"env_vars": {"KEY": "value"}}'
        await ray_cli("full", ray).text(*submit, environment, "--", "sh", "-c", waiting)

        async def connected():
            reply = await agent.request("GET", "/api/v0/logs/file?submission_id=theirs")
            return "\nconnected" in reply.text and "connected" in await agent.logs("ours")

        await eventually(connected, 200)
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", headers=headers) as dashboard:
            original = await (await dashboard.get("/api/jobs/theirs")).json()
            listed = {job["submission_id"]: job for job in await agent.get("/api/jobs/")}
            assert listed.keys() == {"ours", "theirs"}
            assert listed["theirs"] == await agent.job(original["job_id"]) == original

            for method, path in (("POST", "theirs/stop"), ("DELETE", "theirs")):
                refusal = await agent.request(method, f"/api/jobs/{path}")
                assert (refusal.status, "read-only" in refusal.text) == (400, True)
            again = {"entrypoint": "true", "submission_id": "theirs"}
            assert "already exists" in (await agent.request("POST", "/api/jobs/", json=again)).text

            (tmp_path / "gate").touch()
            await agent.wait_until("ours", "SUCCEEDED")
            await agent.wait_until("theirs", "SUCCEEDED")
            in_theirs = await (await dashboard.get("/api/jobs/")).json()
            assert [job["submission_id"] for job in in_theirs if job["submission_id"]] == ["theirs"]
