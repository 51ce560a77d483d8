"""Tasks, objects and events of two minimal nodes, through the client of a minimal Ray."""

import asyncio
import contextlib
import json

import psutil
import pytest

from remora.testing import eventually
from support.ray import Ray, run_in

JOB = "01000000"
BROWSER = {"User-Agent": "Mozilla/5.0"}


@pytest.fixture(scope="module")
def ray(run_workload):
    with Ray("minimal") as ray:
        ray.start_head()
        ray.add_node("side", '--resources={"desk": 1}')
        with run_workload(ray):
            yield ray


@pytest.fixture
async def head(ray, start_agent, published):
    agent = await ray.start_agent(start_agent)
    await published(agent)

    async def reported():
        done = await listed(agent, "tasks", job_id=JOB, func_or_class_name="leaf", state="FINISHED")
        ended = [task for task in done["result"] if "stdout_end" in (task["task_log_info"] or {})]
        dozing = await listed(agent, "tasks", func_or_class_name="Clerk.doze", state="RUNNING")
        return len(ended) == 3 and dozing["result"]

    await eventually(reported)
    return agent


@pytest.fixture
async def side(ray, start_agent, head):
    agent = await ray.start_agent(start_agent, node="side")

    async def known():
        return not (await listed(head, "cluster_events"))["partial_failure_warning"]

    await eventually(known)
    return agent


@pytest.fixture
def cli(ray, ray_cli):
    return ray_cli("minimal", ray)


def ask(agent, path, headers=None, **equal):
    names = ("filter_keys", "filter_predicates", "filter_values")
    filters = [pair for k, v in equal.items() for pair in zip(names, (k, "=", v), strict=True)]
    params, headers = [("detail", "1"), *filters], agent.auth | (headers or {})
    return agent.request("GET", f"/api/v0/{path}", params=params, headers=headers)


async def listed(agent, path, **equal):
    return (await ask(agent, path, **equal)).json()["data"]["result"]


async def test_the_client_prints_each_list_and_summary_without_complaint(head, cli):
    [task] = (await listed(head, "tasks", name="needs_gpu"))["result"]
    expected = {
        ("list", "tasks", "--filter=state=FAILED", "--detail"): "no such aisle",
        ("get", "tasks", task["task_id"]): "PENDING_NODE_ASSIGNMENT",
        ("list", "workers", "--detail"): "DRIVER",
        ("list", "runtime-envs", "--detail"): "hush",
        ("list", "actors", "--detail"): "PENDING_CREATION",
        ("list", "actors", "--detail", "--filter=state=DEAD"): "creation_task_failure_context",
        ("list", "placement-groups", "--detail"): "INFEASIBLE",
        ("list", "objects"): "ACTOR_HANDLE",
        ("summary", "tasks"): "FINISHED: 2",
        ("summary", "actors"): "ALIVE: 1",
        ("summary", "objects"): "LOCAL_REFERENCE",
    }

    for command, word in expected.items():
        done = await cli.run(*command)
        assert (done.returncode, word in done.stdout) == (0, True), done
        assert "error" not in done.stderr.lower()


async def test_ray_logs_gives_just_one_task_of_another_node(head, side, cli):
    [twig] = (await listed(head, "tasks", name="twig"))["result"]
    [doze] = (await listed(head, "tasks", job_id=JOB, func_or_class_name="Clerk.doze"))["result"]
    [node] = (await listed(head, "nodes", node_name="side"))["result"]
    path = f"/api/v0/logs/stream?task_id={twig['task_id']}"

    assert twig["node_id"] == node["node_id"]
    out = await cli.text("logs", "task", "--id", twig["task_id"], "--tail=-1")
    assert [line for line in out.splitlines() if "leaf" in line] == ["leaf 3 aloud"]
    assert (await head.request("GET", f"{path}&suffix=err&lines=1")).text == "leaf 3 aside\n"
    assert "no record of attempt 1" in (await head.request("GET", f"{path}&attempt_number=1")).text
    of_actor = await head.request("GET", f"/api/v0/logs/file?task_id={doze['task_id']}")
    assert (of_actor.status, "ray logs actor" in of_actor.text) == (404, True)


async def test_a_malformed_id_never_reaches_the_gcs_which_it_would_abort(head):
    for column in ("job_id", "task_id", "actor_id"):
        for id in ("01", "raysubmit_1", "01 00 00 00", "f" * 100):
            reply = await ask(head, "tasks", **{column: id})
            assert (reply.status, "hex digits" in reply.text) == (400, True)
    assert (await listed(head, "actors", actor_id="01", job_id="0100"))["result"] == []
    assert (await listed(head, "tasks", job_id=JOB))["result"]


async def test_a_browser_sees_no_values_of_env_vars(head):
    for path in ("tasks", "runtime_envs"):
        shown = (await ask(head, path, BROWSER)).text
        assert "hush" in (await ask(head, path)).text
        assert ("KEY" in shown, "hush" in shown) == (True, False)


async def test_the_jobs_of_each_node_and_rays_own_lines_are_cluster_events(ray, head, side, cli):
    await head.run("true", submission_id="good")
    await side.submit("exit 1", submission_id="bad")
    await side.submit("true", submission_id="unready", runtime_env={"py_executable": "/absent"})
    line = {"event_id": "a1", "timestamp": 5, "severity": "ERROR", "source_type": "RAYLET"}
    line |= {
        "host_name": "here",
        "pid": "7",
        "message": "one\\ntwo",
        "custom_fields": {"u": "s3://me:hush@b"},
    }
    events = ray.temp_dir / "session_latest" / "logs" / "events"
    (events / "event_RAYLET.9.log").write_text(f'cut"}}\n{json.dumps(line)}\n{{"event_id": "cu')

    async def all_written():
        return (await listed(head, "cluster_events", source_type="JOBS"))["num_filtered"] == 6

    await eventually(all_written)
    first, *others = await cli.rows("cluster-events", "--detail")

    assert (first["severity"], first["message"]) == ("ERROR", "one\ntwo")
    for path in ("/api/v0/cluster_events?detail=1", "/remora/v1/ray-events", "/events"):
        shown = (await head.request("GET", path, headers=head.auth | BROWSER)).text
        assert ("s3://" in shown, "hush" in shown) == (True, False), path
    by_job = {}
    for event in (event for event in others if event["source_type"] == "JOBS"):
        said = event["severity"], event["message"].partition(".")[0]
        by_job.setdefault(event["custom_fields"]["submission_id"], []).append(said)
    assert by_job["good"] == [("INFO", "Job good was submitted"), ("INFO", "Job good is SUCCEEDED")]
    assert by_job["bad"][1] == ("INFO", "Job bad is FAILED")
    assert by_job["unready"][1] == ("ERROR", "Job unready is FAILED")


async def test_a_node_without_an_agent_is_named_as_missing_from_the_events(head):
    warning = (await listed(head, "cluster_events"))["partial_failure_warning"]

    assert "left out" in warning


async def test_a_source_that_does_not_answer_is_never_an_empty_list(ray, head):
    def raylet(node):
        return next(p for p in psutil.Process(node.pid).children() if p.name() == "raylet")

    @contextlib.contextmanager
    def frozen(process):
        process.suspend()
        try:
            yield
        finally:
            process.resume()

    with frozen(raylet(ray.nodes[1])):
        partly = await listed(head, "objects")
    with frozen(ray.gcs()):
        paths = ("actors", "tasks", "workers", "objects", "runtime_envs", "cluster_events")
        replies = await asyncio.gather(*(ask(head, path) for path in (*paths, "tasks/summarize")))

    assert partly["result"]
    assert "raylet at 127.0.0.1" in partly["partial_failure_warning"]
    assert {(reply.status, json.loads(reply.body)["result"]) for reply in replies} == {(503, False)}


async def test_past_10_000_tasks_the_client_is_told_what_was_cut(ray, head, cli):
    script = (
        "import ray, time; from ray.util.state import summarize_tasks; ray.init()\n"
        "f = ray.remote(num_gpus=1)(lambda: 0); refs = [f.remote() for _ in range(10_050)]\n"
        "while summarize_tasks(raise_on_missing_output=False)['cluster']['total_tasks'] < 9990:\n"
        "    time.sleep(0.2)"
    )
    done = await run_in("minimal", "python", "-W", "ignore", "-c", script, env=cli.env)
    assert done.returncode == 0, done.stderr

    cut = await cli.run("list", "tasks", "--limit=3")
    page = await listed(head, "tasks")

    assert (page["num_after_truncation"], page["total"] > 10_000) == (10_000, True)
    assert "have been truncated" in cut.stderr
    assert "Limit last 3 entries" in cut.stderr
    assert len((await listed(head, "tasks", name="twig"))["result"]) == 1
