"""A RayJob's life, where it takes no Ray to see it."""

import asyncio
import datetime
import json
import shutil
import sys
from pathlib import Path

import psutil

from remora.testing import eventually
from support.processes import until_exists

ROOT = "/remora/v1/rayjobs"
FORMAT_1 = Path(__file__).parents[1] / "formats" / "1"


async def test_the_same_manifest_runs_once_however_often_it_is_applied(rayjobs, tmp_path):
    entrypoint = f"echo $WORD | tee -a {tmp_path / 'runs'}"
    spec = {"jobId": "one", "metadata": {"a": "b"}, "runtimeEnvYAML": "env_vars: {WORD: hush}"}

    results = await asyncio.gather(*(rayjobs.apply("once", entrypoint, **spec) for _ in range(5)))
    status = await rayjobs.until("once", jobDeploymentStatus="Complete")
    assert await rayjobs.apply("once", entrypoint, **spec) == "unchanged"

    assert sorted(results) == ["created", *["unchanged"] * 4]
    assert (tmp_path / "runs").read_text() == await rayjobs.log("once") == "hush\n"
    assert (await rayjobs.agent.job("one"))["metadata"] == {"a": "b"}
    assert (status["jobId"], status["jobStatus"], status["succeeded"]) == ("one", "SUCCEEDED", 1)
    assert (status["rayClusterName"], status["dashboardURL"]) == ("home", rayjobs.agent.url)
    start, end = (datetime.datetime.fromisoformat(status[key]) for key in ("startTime", "endTime"))
    assert start <= end <= datetime.datetime.now(datetime.UTC)
    assert "hush" not in await rayjobs.cli("get", "once", "--json")
    assert "hush" in await rayjobs.cli("get", "once", "--json", "--reveal")
    snapshot = await rayjobs.agent.get("/remora/v1/snapshot")
    assert snapshot["plugins"]["rayjobs"] == [{"name": "once", "status": status}]


async def test_a_manifest_is_taken_whole_or_not_at_all(rayjobs):
    await rayjobs.apply("old", "true", jobId="taken")
    await rayjobs.until("old", jobDeploymentStatus="Complete")
    manifest = rayjobs.manifest

    for second, code, cause in [
        (manifest("old", "false", jobId="taken"), 409, "with another entrypoint"),
        (manifest("x", "true", jobId="taken"), 409, "jobId of a job that exists"),
        (manifest("x", "true", jobId="a/b"), 400, "which a URL cannot carry"),
        (manifest("x", " "), 400, "entrypoint is empty"),
        (manifest("x", "true", metadata={"remora/prio": "1"}), 400, "remora/priority"),
        (manifest("x", "true", runtimeEnvYAML="working_dir: gcs://no.zip"), 400, "does not exist"),
        ("#" * 2**20, 413, "larger than"),
    ]:
        reply = await rayjobs.post(f"{manifest('new', 'true')}---\n{second}")
        assert (reply.status, cause in reply.text) == (code, True), reply.text
    assert not await rayjobs.exists("new")


async def test_a_manifest_that_lies_among_the_code_can_be_edited(rayjobs, tmp_path):
    code = tmp_path / "code"
    (code / "deploy").mkdir(parents=True)
    manifest = code / "deploy" / "job [1].yaml"
    apply = ("apply", "-f", str(manifest), "--working-dir", str(code))
    spec = {"entrypoint": "find . -type f", "runtimeEnvYAML": "excludes: [big]"}
    for name in ("main.py", "big"):
        (code / name).touch()
    manifest.write_text(rayjobs.manifest("near", **spec))
    await rayjobs.cli(*apply)
    await rayjobs.until("near", jobDeploymentStatus="Complete")

    manifest.write_text(rayjobs.manifest("near", shutdownAfterJobFinishes=True, **spec))
    assert await rayjobs.cli(*apply) == "rayjob/near configured\n"
    (code / "main.py").write_text("changed")
    assert "with another working_dir" in (await rayjobs.agent.cli("rayjob", *apply)).stderr
    assert await rayjobs.log("near") == "./main.py\n"


async def test_the_job_stays_until_the_rayjob_is_deleted(start_agent, rayjobs_of):
    agent = await start_agent(config="[jobs]\nkeep_count = 1")
    rayjobs = rayjobs_of(agent)
    await rayjobs.apply("kept", "echo oops; exit 3", jobId="j", shutdownAfterJobFinishes=True)
    followed = await agent.cli("rayjob", "logs", "kept", "-f")
    for id in ("first", "second"):
        await agent.run("true", submission_id=id)

    async def retention_has_run():
        return (await agent.request("GET", "/api/jobs/first")).status == 404

    await eventually(retention_has_run)
    assert (followed.returncode, followed.stdout) == (1, "oops\n")
    assert (await agent.request("DELETE", "/api/jobs/j")).status == 400
    assert (await agent.request("DELETE", f"{ROOT}/kept/jobs/j")).status == 409
    assert (await rayjobs.cli("list")).splitlines()[1].split()[:3] == ["kept", "FAILED", "Failed"]
    assert "exit code 3" in await rayjobs.cli("get", "rayjob/kept")

    deleted = await agent.cli("rayjob", "delete", "unknown", "kept")
    assert (deleted.returncode, deleted.stdout) == (1, "rayjob/kept deleted\n")
    assert "'unknown'" in deleted.stderr
    assert (await agent.request("GET", "/api/jobs/j")).status == 404
    assert await rayjobs.apply("kept", "true", jobId="j") == "created"
    await rayjobs.until("kept", jobDeploymentStatus="Complete")


async def test_the_deadline_ends_the_job_while_no_agent_runs(rayjobs, tmp_path):
    pid_file = tmp_path / "pid"
    await rayjobs.apply("slow", f"echo $$ >{pid_file}; sleep 1000", activeDeadlineSeconds=4)
    pid = int(await eventually(lambda: pid_file.exists() and pid_file.read_text()))

    await rayjobs.agent.kill()
    await eventually(lambda: not psutil.pid_exists(pid))
    await rayjobs.agent.start()

    status = await rayjobs.until("slow", jobDeploymentStatus="Failed")
    assert (status["reason"], status["jobStatus"]) == ("DeadlineExceeded", "FAILED")


async def test_a_stopped_job_counts_as_complete(rayjobs):
    await rayjobs.apply("halted", "sleep 1000", jobId="j")
    await rayjobs.until("halted", jobDeploymentStatus="Running", jobStatus="RUNNING")
    refusal = await rayjobs.agent.request("POST", f"{ROOT}/halted/suspend")

    await rayjobs.agent.stop("j")

    await rayjobs.until("halted", jobDeploymentStatus="Complete", jobStatus="STOPPED")
    assert (refusal.status, "clusterSelector" in refusal.text) == (400, True)
    assert (await rayjobs.agent.request("POST", f"{ROOT}/halted/resume")).status == 409


async def test_a_drained_node_keeps_a_rayjob_waiting_until_one_of_its_deadlines(rayjobs):
    await rayjobs.agent.request("PUT", "/remora/v1/drain")
    await rayjobs.apply("patient", "true")
    await rayjobs.apply("hasty", "true", preRunningDeadlineSeconds=1)
    await rayjobs.apply("short", "true", activeDeadlineSeconds=1)

    await rayjobs.until("hasty", jobDeploymentStatus="Failed", reason="PreRunningDeadlineExceeded")
    await rayjobs.until("short", jobDeploymentStatus="Failed", reason="DeadlineExceeded")
    assert "drained" in (await rayjobs.status("patient"))["message"]
    await rayjobs.agent.request("DELETE", "/remora/v1/drain")
    await rayjobs.until("patient", jobDeploymentStatus="Complete")


async def test_a_deletion_rule_removes_only_a_rayjob_that_ended_that_way(rayjobs, tmp_path):
    rule = {"policy": "DeleteSelf", "condition": {"jobStatus": "SUCCEEDED", "ttlSeconds": 1}}
    strategy = {"deletionStrategy": {"deletionRules": [rule]}}
    await rayjobs.apply("bad", "false", **strategy)
    await rayjobs.until("bad", jobDeploymentStatus="Failed")
    await rayjobs.apply("good", until_exists(tmp_path / "gate"), **strategy)
    await rayjobs.until("good", jobStatus="RUNNING")

    await rayjobs.agent.kill()
    (tmp_path / "gate").touch()
    await rayjobs.agent.start()

    async def only_the_failure_is_left():
        return [r["metadata"]["name"] for r in (await rayjobs.agent.get(ROOT))["items"]] == ["bad"]

    await eventually(only_the_failure_is_left)
    assert len(await rayjobs.agent.get("/api/jobs/")) == 1


async def test_no_crash_makes_a_rayjob_run_twice_or_never(rayjobs, tmp_path):
    names = []
    for round in range(3):
        names += (batch := [f"r{round}-{n}" for n in range(35)])
        documents = (rayjobs.manifest(name, f"echo {name} >>{tmp_path / 'runs'}") for name in batch)
        assert (await rayjobs.post("---\n".join(documents))).status == 200
        if round:
            await rayjobs.until(batch[0], jobDeploymentStatus="Complete")
        await rayjobs.agent.kill()
        await rayjobs.agent.start()

    for name in names:
        await rayjobs.until(name, jobDeploymentStatus="Complete")
    assert sorted((tmp_path / "runs").read_text().split()) == sorted(names)
    listed = json.loads(await rayjobs.cli("list", "--json"))
    assert [found["metadata"]["name"] for found in listed] == sorted(names)


async def test_a_suspended_manifest_waits_for_one_that_is_not(start_agent, rayjobs_of, short_dir):
    config = f'[rayjob]\ntemp_dir = "{short_dir}"'
    rayjobs = rayjobs_of(await start_agent("--ray-python", sys.executable, config=config))
    spec = {"head": {}, "shutdownAfterJobFinishes": True}
    await rayjobs.apply("later", "true", suspend=True, **spec)
    await rayjobs.until("later", jobDeploymentStatus="Suspended", rayClusterName=None)

    assert await rayjobs.apply("later", "true", suspend=False, **spec) == "configured"

    status = await rayjobs.until("later", jobDeploymentStatus="Failed")
    assert "has no Ray; install it there" in status["message"]


async def test_a_rayjob_of_a_release_that_read_no_pods_is_unchanged_by_its_manifest(
    start_agent, rayjobs_of, tmp_path
):
    shutil.copytree(FORMAT_1 / "state", tmp_path / "agent1" / "state")
    rayjobs = rayjobs_of(await start_agent())
    manifest = """
        apiVersion: ray.io/v1
        kind: RayJob
        metadata: {name: paused}
        spec:
          entrypoint: echo hi
          suspend: true
          shutdownAfterJobFinishes: true
          rayClusterSpec:
            headGroupSpec:
              rayStartParams: {num-cpus: "0"}
              template: {spec: {containers: [{env: [{name: A, value: b}]}]}}
            workerGroupSpecs: [{replicas: 2, rayStartParams: {num-cpus: "4"}}]
    """

    assert (await rayjobs.post(manifest)).json()["items"][0]["result"] == "unchanged"
    assert (await rayjobs.post(manifest.replace('"0"', '"1"'))).status == 409
