"""What the snapshot learns from a real Ray cluster."""

import asyncio
import shlex

import psutil

from support.jobs import wait_for_output
from support.ray import run_in
from support.watching import PATIENT, activity, etag, revalidate, snapshot_where

KEEPER = """
import ray, time
from ray.util.placement_group import placement_group

@ray.remote
class Keeper:
    def ping(self): pass

ray.init()
group = placement_group([{"CPU": 0.5}], name="my_group")
keeper = Keeper.options(name="my_keeper").remote()
ray.get(keeper.ping.remote())
group.wait(60)
print("all set", flush=True)
time.sleep(999)
"""

# Through the class that Ray's dashboard keeps its records with.
DASHBOARD_JOB = """
import asyncio, sys
from ray._raylet import GcsClient
from ray.dashboard.modules.job.common import JobInfo, JobInfoStorageClient, JobStatus

env = {"env_vars": {"KEY": "hunter2"}}
info = JobInfo(JobStatus.FAILED, "exit 3", start_time=5, runtime_env=env, driver_exit_code=3)
asyncio.run(JobInfoStorageClient(GcsClient(address=sys.argv[1])).put_info("theirs", info))
"""


async def test_drivers_actors_and_groups_are_listed_and_linked(minimal_ray, start_agent):
    config = 'store_timeout = "30s"\n' + PATIENT
    agent = await minimal_ray.start_agent(start_agent, config=config)
    secret = {"env_vars": {"API_KEY": "hunter2"}}
    command = f"python -c {shlex.quote(KEEPER)}"
    await agent.submit(command, submission_id="my_job", runtime_env=secret)
    plain = f"import ray; ray.init({minimal_ray.address!r})"
    assert (await run_in("minimal", "python", "-c", plain)).returncode == 0
    await wait_for_output(agent, "my_job", "all set")

    taken = await snapshot_where(
        agent, lambda t: sum(d["alive"] for d in t["jobs"]["drivers"]) == 1
    )

    assert (taken["missing"], taken["stale"]) == ({}, {})
    assert "hunter2" not in str(taken)
    [job], [own, other] = taken["jobs"]["submissions"], taken["jobs"]["drivers"]
    assert (job["driver_ids"], own["submission_id"]) == ([own["id"]], "my_job")
    assert (other["submission_id"], other["alive"]) == (None, False)
    [actor], [group] = taken["actors"], taken["placement_groups"]
    assert (actor["name"], actor["state"], actor["job_id"]) == ("my_keeper", "ALIVE", own["id"])
    assert (group["name"], group["state"]) == ("my_group", "CREATED")
    ray = taken["cluster"]["ray"]
    assert (ray["version"], ray["resources"]["CPU"]) == ("2.61.0", 2)
    assert taken["nodes"][0]["ray_node_id"] == ray["nodes"][0]["id"]

    assert taken["serve"] == {"running": False, "applications": []}
    children = psutil.Process(agent.pid).children(recursive=True)
    assert not [child for child in children if "bridge" in " ".join(child.cmdline())]

    query = "sections=cluster,jobs,actors,placement_groups,serve,packages"
    tag = await etag(agent, query)
    assert [await revalidate(agent, tag, query) for _ in range(5)] == [304] * 5

    assert "Live drivers: 1" in (await activity(agent))["reason"]
    old = (await agent.get("/api/snapshot"))["data"]["snapshot"]
    assert "hunter2" not in str(old)
    assert (old["sessionName"], old["rayVersion"]) == (ray["session"], "2.61.0")
    driver = old["jobs"][own["id"]]
    assert (driver["status"], driver["isDead"]) == ("RUNNING", False)
    assert driver["config"]["metadata"]["jobSubmissionId"] == "my_job"
    assert (old["jobs"][other["id"]]["status"], old["jobs"][other["id"]]["isDead"]) == (None, True)
    assert old["jobSubmission"]["myJob"]["status"] == "RUNNING"
    assert old["actors"][actor["id"]]["actorClass"] == "Keeper"


async def test_a_frozen_gcs_leaves_local_jobs_and_no_claim_of_idleness(minimal_ray, start_agent):
    agent = await minimal_ray.start_agent(start_agent)
    await agent.run("true", submission_id="local")
    minimal_ray.freeze()
    try:
        taken = await snapshot_where(agent, lambda t: t["jobs"] and t["cluster"])
        assert "local" in [job["id"] for job in taken["jobs"]["submissions"]]
        assert {"cluster.ray", "jobs.drivers", "actors"} <= taken["missing"].keys()
        assert (await activity(agent))["is_active"] == "ERROR"
        assert (await agent.request("GET", "/api/snapshot")).status == 503
    finally:
        minimal_ray.thaw()


async def test_a_node_reports_that_its_raylet_has_died(minimal_ray, start_agent):
    worker = await asyncio.to_thread(minimal_ray.add_node, "worker")
    agent = await minimal_ray.start_agent(start_agent, node="worker", config=PATIENT)

    def health(taken):
        [node] = [node for node in taken["nodes"] if node["name"] == "worker"]
        return node["machine"]["ray"]

    await snapshot_where(agent, lambda taken: health(taken) == "alive", "sections=nodes")
    minimal_ray.kill(worker)
    await snapshot_where(agent, lambda taken: health(taken) == "dead", "sections=nodes")
    assert "remora_node_ray_up 0.0" in (await agent.request("GET", "/metrics")).text


async def test_the_jobs_of_rays_own_dashboard_are_listed(minimal_ray, start_agent):
    agent = await minimal_ray.start_agent(start_agent, config=PATIENT)
    stored = await run_in("full", "python", "-c", DASHBOARD_JOB, minimal_ray.address)
    assert stored.returncode == 0, stored.stderr

    taken = await snapshot_where(agent, lambda t: "jobs.dashboard" not in t["missing"])

    [job] = [job for job in taken["jobs"]["submissions"] if job["uid"] is None]
    assert (job["id"], job["status"], job["exit_code"]) == ("theirs", "FAILED", 3)
    assert job["runtime_env"] == {"env_vars": {"KEY": "<redacted>"}}
