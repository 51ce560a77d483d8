"""Ray's routes for stacks and profiles. A plain driver's actor works on the second node."""

import asyncio
import json
import os
import shutil
import subprocess

import psutil
import pytest
from playwright.async_api import async_playwright

from remora.testing import eventually
from support.commands import json_of
from support.fleet import start_fleet
from support.ray import Ray, ray_variables

pytestmark = pytest.mark.usefixtures("tracing")

SCRIPT = """
import json, os, time, ray
ray.init()

@ray.remote(resources={"second": 1}, max_concurrency=2)
class Mill:
    def where(self):
        return {"pid": os.getpid(), "node_id": ray.get_runtime_context().get_node_id()}

    def grind(self):
        while True:
            sum(range(10_000)); time.sleep(0.001)

    def rest(self):
        time.sleep(3600)

mill = Mill.remote()
where = mill.where.remote()
found = ray.get(where)
calls = {"ended": where, "grind": mill.grind.remote(), "rest": mill.rest.remote()}
found |= {name: call.task_id().hex() for name, call in calls.items()}
print(json.dumps(found | {"job": ray.get_runtime_context().get_job_id(), "driver": os.getpid()}))
ray.get(calls["grind"])
"""


@pytest.fixture(scope="module")
def ray():
    with Ray() as ray:
        ray.start_head("--num-cpus=0")
        ray.add_node("second", "--num-cpus=1", '--resources={"second": 1}')
        yield ray


@pytest.fixture(scope="module")
def mill(ray):
    env = ray_variables(ray.environment, RAY_ADDRESS=ray.address)
    command = [ray.python, "-u", "-c", SCRIPT, "hush"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as driver:
        try:
            yield json.loads(driver.stdout.readline())
        finally:
            driver.kill()


@pytest.fixture
async def agents(ray, mill, start_agent):
    config = '[profiling]\ndashboard = true\nmax_duration = "30s"'
    return await start_fleet(ray, start_agent, ["head", "second"], config=config)


async def ask(agent, path, **query):
    return await agent.request("GET", path, params=query)


async def test_stacks_come_from_the_right_node_and_only_from_rays_processes(agents, mill):
    head, node_id = agents[0], mill["node_id"]

    async def shared():
        reply = await ask(head, "/task/traceback", task_id=mill["grind"], attempt_number=0)
        return mill["rest"] in reply.text.partition("\n")[0] and reply

    assert "Mill.grind (<string>" in (await eventually(shared)).text
    for place in ({"node_id": node_id}, {"ip": "127.0.0.1", "native": 0}):
        reply = await ask(head, "/worker/traceback", pid=mill["pid"], **place)
        assert reply.text.startswith(f"Process {mill['pid']}: ray::Mill"), reply.text

    stacks = (await json_of(head, "job", "stack", mill["job"]))["stacks"]
    by_pid = {stack["process"]["pid"]: stack for stack in stacks}
    assert by_pid.keys() == {mill["driver"], mill["pid"]}
    assert by_pid[mill["pid"]]["process"]["node"] == "second"
    assert "Mill.rest" in str(by_pid[mill["pid"]]["threads"])

    path = f"/worker/traceback?pid={mill['driver']}&ip=127.0.0.1"
    as_browser = head.auth | {"User-Agent": "Mozilla/5.0"}
    browser = await head.request("GET", path, headers=as_browser)
    assert "hush" in (await head.request("GET", path)).text
    assert "<module>" in browser.text
    assert "hush" not in browser.text

    path = f"/worker/cpu_profile?pid={mill['driver']}&ip=127.0.0.1&duration=1&idle=1&subprocesses=1"
    for format in ("flamegraph", "raw", "speedscope"):
        reply = await head.request("GET", f"{path}&format={format}", headers=as_browser)
        assert (reply.status, "quotes command lines" in reply.text) == (400, True), reply.text

    worker = {"pid": mill["pid"], "node_id": node_id}
    for path, query, status, cause in [
        ("/worker/traceback", worker | {"pid": os.getpid()}, 404, "Neither Ray nor a job"),
        ("/worker/cpu_profile", worker | {"pid": head.pid}, 404, "Neither Ray nor a job"),
        ("/worker/traceback", worker | {"node_id": "ab"}, 404, "no living node"),
        ("/worker/traceback", worker | {"pid": "1 --locals"}, 400, "pid"),
        ("/worker/traceback", {"pid": 1}, 400, "node_id or an ip"),
        ("/worker/cpu_profile", worker | {"duration": 31}, 400, "at most 30 s"),
        ("/worker/cpu_profile", worker | {"format": "../x"}, 400, "format"),
        ("/task/traceback", {"task_id": mill["ended"], "attempt_number": 0}, 409, "FINISHED"),
        ("/task/cpu_profile", {"task_id": mill["grind"], "attempt_number": 1}, 404, "no attempt"),
    ]:
        reply = await ask(head, path, **query)
        assert (reply.status, cause in reply.text) == (status, True), reply.text


async def test_profiles_are_bounded_and_a_flame_graph_is_sandboxed(agents, mill):
    head, second = agents
    worker = {"pid": mill["pid"], "node_id": mill["node_id"]}

    def recorders():
        found = psutil.process_iter(["ppid", "name"])
        return [each for each in found if each.info == {"ppid": second.pid, "name": "py-spy"}]

    # With native frames, py-spy pauses the process for each sample.
    long = [
        asyncio.create_task(ask(head, "/worker/cpu_profile", duration=30, native=n, **worker))
        for n in (0, 1)
    ]
    await eventually(lambda: len(recorders()) == 2)
    assert (await ask(head, "/worker/cpu_profile", duration=1, **worker)).status == 503
    for request in long:
        request.cancel()
    await eventually(lambda: not recorders())
    await eventually(lambda: "stop" not in psutil.Process(mill["pid"]).status())

    id = await second.submit("python -uc 'import os, time; print(os.getpid()); time.sleep(3600)'")
    sleeper = int(await eventually(lambda: second.logs(id)))
    await eventually(lambda: psutil.Process(sleeper).status() == "sleeping")
    idle = await ask(head, "/worker/cpu_profile", duration=1, pid=sleeper, node_id=mill["node_id"])
    assert (idle.status, 'tick "Idle"' in idle.text) == (409, True), idle.text

    task = {"task_id": mill["grind"], "attempt_number": 0, "duration": 1, "idle": 1}
    profile = await ask(head, "/task/cpu_profile", format="speedscope", **task)
    assert "Mill.grind" in [frame["name"] for frame in profile.json()["shared"]["frames"]]

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, errors = await browser.new_page(extra_http_headers=head.auth), []
        page.on("pageerror", lambda error: errors.append(error))
        query = f"pid={mill['pid']}&node_id={mill['node_id']}&duration=1&idle=1&subprocesses=1"
        await page.goto(f"{head.url}/worker/cpu_profile?{query}")
        await page.locator("#frames g", has_text="Mill.grind").first.click()
        await page.locator("#unzoom:not(.hide)").wait_for()
        origin = await page.evaluate("window.origin")
        await browser.close()

    assert (origin, errors) == ("null", [])
