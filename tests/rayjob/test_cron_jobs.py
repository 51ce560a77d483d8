"""RayCronJobs, which become schedules."""

import sys

import yaml

from remora.testing import eventually
from support.processes import until_exists

RAYJOBS = "/remora/v1/rayjobs"
SCHEDULES = "/remora/v1/schedules"
SELECTED = {"clusterSelector": {"ray.io/cluster": "home"}}


def cron_job(name, template, schedule="0 0 1 1 *", **spec):
    spec |= {"schedule": schedule, "jobTemplate": template}
    head = {"apiVersion": "ray.io/v1", "kind": "RayCronJob", "metadata": {"name": name}}
    return yaml.safe_dump(head | {"spec": spec})


async def run_now(agent, name):
    return await agent.request("POST", f"{SCHEDULES}/{name}/run")


async def ended_runs(agent, name, at_least=1):
    async def ended():
        found = await agent.get(f"{SCHEDULES}/{name}")
        runs = [run for run in found["runs"] if run["status"] != "SKIPPED"]
        return not found["active"] and len(runs) >= at_least and runs

    return await eventually(ended)


async def names(agent):
    return {found["metadata"]["name"] for found in (await agent.get(RAYJOBS))["items"]}


async def test_each_time_starts_one_rayjob_with_its_code_across_a_crash(rayjobs, tmp_path):
    agent, code, file = rayjobs.agent, tmp_path / "code", tmp_path / "cron.yaml"
    code.mkdir()
    (code / "main.sh").write_text(f"echo $REMORA_JOB_ID >>{tmp_path / 'runs'}")
    template = {"entrypoint": "sh main.sh", "jobId": "j", "shutdownAfterJobFinishes": True}
    nested = {"metadata": {"labels": {"team": "ml"}}, "spec": template | SELECTED}
    file.write_text(cron_job("tick", nested, "* * * * * *", timeZone="Asia/Tokyo"))
    apply = ("apply", "-f", str(file), "--working-dir", str(code))

    applied = await agent.cli("rayjob", *apply)
    await ended_runs(agent, "tick")
    await agent.kill()
    await agent.start()
    await ended_runs(agent, "tick", len(await names(agent)) + 1)
    await agent.request("POST", f"{SCHEDULES}/tick/pause")

    assert applied.stdout == "raycronjob/tick created\n"
    assert "jobTemplate.jobId" in applied.stderr
    assert await rayjobs.cli(*apply) == "raycronjob/tick unchanged\n"
    runs = await ended_runs(agent, "tick")
    assert {run["status"] for run in runs} == {"SUCCEEDED"}
    ran = [id.rpartition("-")[0] for id in (tmp_path / "runs").read_text().split()]
    assert sorted(ran) == sorted(run["id"] for run in runs) == sorted(await names(agent))
    labels = (await agent.get(f"{RAYJOBS}/{ran[0]}"))["metadata"]["labels"]
    assert labels == {"ray.io/cronjob-name": "tick", "team": "ml"}
    assert (await agent.get(f"{SCHEDULES}/tick"))["timezone"] == "Asia/Tokyo"


async def test_runs_do_not_pile_up(rayjobs, tmp_path):
    agent = rayjobs.agent
    template = {"entrypoint": until_exists(tmp_path / "gate"), **SELECTED}
    await rayjobs.post(cron_job("slow", template, suspend=True))
    await rayjobs.apply("slow-but-no-run", "true")
    deleted, *first = [(await run_now(agent, "slow")).json()["id"] for _ in range(10)]

    refusal = await run_now(agent, "slow")
    await agent.request("DELETE", f"{RAYJOBS}/{deleted}")
    (tmp_path / "gate").touch()
    later = []
    for _ in range(3):
        await ended_runs(agent, "slow")
        later.append((await run_now(agent, "slow")).json()["id"])

    async def the_oldest_is_gone():
        return await names(agent) == {*first[1:], *later, "slow-but-no-run"}

    await eventually(the_oldest_is_gone)
    assert (refusal.status, "10 earlier runs" in refusal.text) == (409, True)
    statuses = {run["id"]: run["status"] for run in await ended_runs(agent, "slow")}
    assert statuses == {deleted: "STOPPED", **dict.fromkeys(first + later, "SUCCEEDED")}


async def test_a_file_is_taken_whole_and_a_run_leaves_no_cluster_or_secret_to_see(
    start_agent, rayjobs_of, short_dir
):
    config = f'[rayjob]\ntemp_dir = "{short_dir}"'
    agent = await start_agent("--ray-python", sys.executable, config=config)
    rayjobs = rayjobs_of(agent)
    pod = {
        "containers": [
            {
                "envFrom": [{"secretRef": {"name": "s"}}],
                "volumeMounts": [{"name": "v", "mountPath": "/keys"}],
            }
        ],
        "volumes": [{"name": "v", "secret": {"secretName": "s"}}],
    }
    cluster = {"headGroupSpec": {"template": {"spec": pod}}}
    good = cron_job("good", {"entrypoint": "true", "rayClusterSpec": cluster})
    # Python complains of this value in the head's log.
    good += "---\n{kind: Secret, metadata: {name: s}, stringData: {PYTHONWARNINGS: hushed}}\n---\n"

    for bad, cause in [
        (cron_job("bad", {"entrypoint": "true", **SELECTED}, "61 * * * *"), "its minute"),
        (cron_job("b" * 48, {"entrypoint": "true", **SELECTED}), "1 to 47"),
        (rayjobs.manifest("bad", " "), "entrypoint is empty"),
    ]:
        reply = await rayjobs.post(f"{good}{rayjobs.manifest('plain', 'true')}---\n{bad}")
        assert (reply.status, cause in reply.text) == (400, True), reply.text
    assert not await names(agent)
    assert (await rayjobs.post(good)).json()["items"][0]["result"] == "created"
    other = await agent.cli("schedule", "add", "good", "--replace", "--cron", "@daily", "true")
    assert (other.returncode, "that starts a rayjob" in other.stderr) == (1, True), other.stderr
    await run_now(agent, "good")

    [run] = await ended_runs(agent, "good")
    assert (run["status"], run["message"]) == ("FAILED", "The Ray cluster did not start.")
    await eventually(lambda: not any(short_dir.iterdir()))
    shown = (await agent.get(f"{SCHEDULES}/good"))["template"]["work"]["pod"]
    assert shown["env"] == {"PYTHONWARNINGS": "<redacted>"}
    assert shown["files"] == ["/keys/PYTHONWARNINGS"]
    assert "invalid action: '<redacted>'" in (await rayjobs.status(run["id"]))["message"]
