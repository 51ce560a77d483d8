"""RayJobs with a `rayClusterSpec`, on real Ray."""

import asyncio
import json
import os
import signal
import time
from pathlib import Path

from remora.testing import eventually
from support.processes import until_exists

MOUNTED = Path(__file__).with_name("mounted.yaml")
SHUTDOWN = {"shutdownAfterJobFinishes": True}
REPORT = """
import json, os, ray
ray.init()
read = ray.remote(num_cpus=0)(lambda: open("data.txt").read())
print("REPORT", json.dumps({
    "data": ray.get(read.remote()),
    "total": ray.cluster_resources(),
    "free": ray.available_resources(),
    "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
    "threads": os.environ.get("OMP_NUM_THREADS"),
}))
"""


def write_code(directory):
    directory.mkdir()
    (directory / "report.py").write_text(REPORT)
    (directory / "data.txt").write_text("from the working dir")
    return directory


def report_in(log):
    return json.loads(log.partition("REPORT")[2].splitlines()[0])


async def test_a_job_runs_on_its_own_cluster_which_goes_after_the_ttl_and_a_crash(
    with_ray, tmp_path
):
    rayjobs = await with_ray()
    head = {"num-cpus": "3", "num-gpus": "2", "resources": '"{\\"licence; touch x\\": 2}"'}
    wants = {"entrypointNumCpus": 2, "entrypointNumGpus": 1}
    wants["entrypointResources"] = '{"licence; touch x": 0.5}'
    manifest = rayjobs.manifest(
        "train", "python report.py", head, ttlSecondsAfterFinished=5, **SHUTDOWN, **wants
    )
    (tmp_path / "job.yaml").write_text(manifest)
    apply = ("apply", "-f", tmp_path / "job.yaml", "--working-dir", write_code(tmp_path / "code"))

    assert await rayjobs.cli(*apply) == "rayjob/train created\n"
    following = asyncio.create_task(rayjobs.cli("logs", "train", "--follow"))
    status = await rayjobs.until("train", jobDeploymentStatus="Complete")
    await rayjobs.agent.kill()
    await rayjobs.agent.start()
    await rayjobs.until("train", jobDeploymentStatus="Complete", rayClusterAddress=None)

    job = await rayjobs.agent.job(status["jobId"])
    assert time.time() >= job["end_time"] / 1000 + 5
    assert job["job_id"] == "02000000"
    report = report_in(await following)
    assert report["data"] == "from the working dir"
    names = ("CPU", "GPU", "licence; touch x")
    assert [report["total"][name] for name in names] == [3, 2, 2]
    assert [report["free"][name] for name in names] == [1, 1, 1.5]
    assert report["gpus"] in ("0", "1")
    assert report["threads"] == "2"
    assert not rayjobs.processes(status)
    assert not list(rayjobs.temp_dir.iterdir())
    assert await rayjobs.cli(*apply) == "rayjob/train unchanged\n"
    assert report_in(await rayjobs.cli("logs", "train")) == report


async def test_a_pods_files_variables_and_resources_reach_each_try_across_a_crash(
    with_ray, tmp_path
):
    gate, rocksdb = tmp_path / "gate", tmp_path / "rocksdb"
    inherited = {"RAY_gcs_storage": "rocksdb", "RAY_gcs_storage_path": str(rocksdb)}
    (tmp_path / "of_the_machine.py").touch()
    inherited |= {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0,1"}
    rayjobs = await with_ray(env=inherited | {"SECOND_TRY": str(gate)})
    agent = rayjobs.agent
    await rayjobs.cli("apply", "-f", MOUNTED)
    first = await rayjobs.until("mounted", jobDeploymentStatus="Initializing")
    second = await rayjobs.until("mounted", jobDeploymentStatus="Initializing", failed=1)
    await agent.kill()
    gate.touch()
    await agent.start()
    status = await rayjobs.until("mounted", jobDeploymentStatus="Complete")

    report = report_in(await rayjobs.log("mounted"))
    password = "open-$HOME-sesame"
    seen = {"password": [password[::-1]] * 2, "notes": "from the ConfigMap", "stage": "north-job"}
    assert report["driver"] == report["task"] == seen
    assert [report["total"][name] for name in ("CPU", "ssd", "memory")] == [200, 50, 26 * 2**30]
    assert report["total"]["GPU"] == 2
    assert report["labels"].items() >= {"ray.io/region": "north", "disk": "fast"}.items()
    assert not any(map(os.path.exists, ("/home/nobody-here", "/etc/nobody-here.key", rocksdb)))

    # Each try has the whole deadline, less the time that its own cluster took to start.
    assert first["startTime"] < second["startTime"] == status["startTime"]
    jobs = [await agent.job(id) for id in status["jobIds"]]
    left = float(jobs[1]["metadata"]["remora/active-deadline-seconds"])
    assert jobs[1]["start_time"] / 1000 + left >= jobs[0]["end_time"] / 1000 + 600

    paths = ("rayjobs", "rayjobs/mounted", "snapshot", f"jobs/{status['jobId']}")
    shown = [await agent.get(f"/remora/v1/{path}") for path in paths]
    assert "sesame" not in f"{shown} {jobs} {agent.output}"
    assert password in await rayjobs.cli("get", "mounted", "--json", "--reveal")
    assert await rayjobs.cli("apply", "-f", MOUNTED) == "rayjob/mounted unchanged\n"
    changed = await rayjobs.post(MOUNTED.read_text().replace("sesame", "barley"))
    assert (changed.status, "ConfigMap or Secret" in changed.text) == (409, True)
    await rayjobs.cli("delete", "mounted")
    assert not list(rayjobs.temp_dir.iterdir())


async def test_two_clusters_outlive_the_agent_side_by_side_and_go_one_at_a_time(with_ray, tmp_path):
    rayjobs = await with_ray("full")
    driver = "python -c 'import ray; ray.init(); print(\"nodes:\", len(ray.nodes()))'"
    for name in ("a", "b"):
        await rayjobs.apply(name, f"{until_exists(tmp_path / 'gate')}; {driver}", {"port": "6379"})
    await eventually(lambda: len(list(rayjobs.temp_dir.glob("*/head.log"))) == 2)
    await rayjobs.agent.kill()
    await rayjobs.agent.start()
    a, b = [await rayjobs.until(name, jobStatus="RUNNING") for name in ("a", "b")]
    raylet = rayjobs.processes(b)["raylet"]
    await rayjobs.agent.kill()
    await rayjobs.agent.start()

    assert await rayjobs.cli("delete", "a") == "rayjob/a deleted\n"
    (tmp_path / "gate").touch()
    ended = await rayjobs.until("b", jobDeploymentStatus="Complete")

    assert a["rayClusterAddress"] != b["rayClusterAddress"]
    assert not rayjobs.processes(a)
    assert rayjobs.processes(b)["raylet"] == raylet
    assert ended["jobIds"] == [b["jobId"]]
    assert "nodes: 1" in await rayjobs.log("b")
    assert [job["submission_id"] for job in await rayjobs.agent.get("/api/jobs/")] == [b["jobId"]]


async def test_a_cluster_that_dies_fails_its_job_and_the_retry_gets_a_new_one(with_ray):
    rayjobs = await with_ray("old-minimal")
    await rayjobs.apply("fragile", "sleep 1000", {}, backoffLimit=1, jobId="mine", **SHUTDOWN)

    first = await rayjobs.until("fragile", jobStatus="RUNNING", jobId="mine")
    rayjobs.processes(first)["gcs_server"].kill()
    second = await rayjobs.until("fragile", jobStatus="RUNNING", jobId="mine-2")
    assert not rayjobs.processes(first)
    # `ray start --block` takes this for an orderly end, and stays.
    rayjobs.processes(second)["raylet"].send_signal(signal.SIGTERM)
    status = await rayjobs.until("fragile", jobDeploymentStatus="Failed", rayClusterAddress=None)

    assert (status["jobStatus"], status["reason"], status["failed"]) == ("FAILED", "AppFailed", 2)
    assert not rayjobs.processes(second)
    for id in ("mine", "mine-2"):
        job = await rayjobs.agent.job(id)
        assert (job["status"], job["message"][:20]) == ("FAILED", "The Ray cluster died")


async def test_a_late_resume_starts_anew_and_still_has_its_code(with_ray, start_agent, tmp_path):
    rayjobs = await with_ray(config="[runtime_env]\nreference_expiry = 2")
    agent = rayjobs.agent
    entrypoint = f"{until_exists(tmp_path / 'gate')}; python report.py"
    (tmp_path / "job.yaml").write_text(rayjobs.manifest("nap", entrypoint, {}, **SHUTDOWN))
    apply = ("apply", "-f", tmp_path / "job.yaml", "--working-dir", write_code(tmp_path / "code"))
    await rayjobs.cli(*apply)
    first = await rayjobs.until("nap", jobStatus="RUNNING")
    stranger = await start_agent("--gcs-address", first["rayClusterAddress"], wait=False)
    assert await stranger.exited()
    assert "refuses the token" in stranger.output

    assert await rayjobs.cli("suspend", "nap") == "rayjob/nap suspended\n"
    assert not rayjobs.processes(first)
    assert (await agent.job(first["jobId"]))["status"] == "STOPPED"
    await rayjobs.cli(*apply)
    assert (await rayjobs.status("nap"))["jobDeploymentStatus"] == "Suspended"

    await agent.kill()
    await asyncio.sleep(2.1)  # The upload's lease runs out while nobody renews it.
    await agent.start()
    (tmp_path / "gate").touch()
    await rayjobs.cli("resume", "nap")
    status = await rayjobs.until("nap", jobDeploymentStatus="Complete")

    assert status["rayClusterName"] != first["rayClusterName"]
    assert status["jobIds"] == [first["jobId"], status["jobId"]]
    assert report_in(await rayjobs.log("nap"))["data"] == "from the working dir"


async def test_a_cluster_that_is_deleted_while_it_starts_leaves_nothing(with_ray):
    rayjobs = await with_ray()
    await rayjobs.apply("brief", "true", {})
    status = await rayjobs.until("brief", jobDeploymentStatus="Initializing")
    await eventually(lambda: "gcs_server" in rayjobs.processes(status))

    async def taken():
        reply = await rayjobs.agent.request("GET", "/remora/v1/rayjobs/brief")
        return reply.status == 404 or reply.json()["metadata"]["deleting"]

    deleting = asyncio.create_task(rayjobs.agent.request("DELETE", "/remora/v1/rayjobs/brief"))
    await eventually(taken)
    deleting.cancel()
    await rayjobs.agent.kill()
    await rayjobs.agent.start()

    async def gone():
        return not await rayjobs.exists("brief")

    await eventually(gone)
    assert not rayjobs.processes(status)
    assert not list(rayjobs.temp_dir.iterdir())
    assert await rayjobs.agent.get("/api/jobs/") == []


async def test_a_cluster_that_cannot_run_the_job_says_why(with_ray):
    rayjobs = await with_ray()
    await rayjobs.apply("typo", "true", {"num-cpu": "1"}, backoffLimit=1)
    await rayjobs.apply("greedy", "true", {}, entrypointNumCpus=2, **SHUTDOWN)

    typo = await rayjobs.until("typo", jobDeploymentStatus="Failed")
    greedy = await rayjobs.until("greedy", jobDeploymentStatus="Failed")

    assert (typo["reason"], typo["failed"]) == ("SubmissionFailed", 2)
    assert "No such option" in typo["message"]
    assert "needs 2 CPU, and its cluster has 1" in greedy["message"]


async def test_a_passed_deadline_is_not_retried(with_ray):
    rayjobs = await with_ray()
    await rayjobs.apply(
        "late", "sleep 1000", {}, activeDeadlineSeconds=1, backoffLimit=3, **SHUTDOWN
    )

    status = await rayjobs.until("late", jobDeploymentStatus="Failed")

    assert (status["reason"], status["failed"]) == ("DeadlineExceeded", 1)
    await eventually(lambda: not any(rayjobs.temp_dir.iterdir()))
    assert not rayjobs.processes(status)


async def test_a_drained_node_starts_no_cluster_and_start_timeout_counts_from_the_start(with_ray):
    rayjobs = await with_ray(config="start_timeout = '300ms'")
    await rayjobs.agent.request("PUT", "/remora/v1/drain")
    await rayjobs.apply("slow", "true", {}, backoffLimit=1, **SHUTDOWN)
    await rayjobs.until("slow", message="This node is drained and starts no cluster or job.")
    assert not any(rayjobs.temp_dir.iterdir())

    resumed = time.monotonic()
    await rayjobs.agent.request("DELETE", "/remora/v1/drain")
    status = await rayjobs.until("slow", jobDeploymentStatus="Failed")

    assert time.monotonic() - resumed >= 2 * 0.3
    assert (status["reason"], status["failed"], status["jobIds"]) == ("SubmissionFailed", 2, [])
    assert status["message"].startswith("The Ray cluster was not ready within 0.3 s.")
    await eventually(lambda: not any(rayjobs.temp_dir.iterdir()))
    assert not rayjobs.processes(status)
