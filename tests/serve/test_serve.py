"""The stock `serve` command against the agent, with a real Serve behind it."""

import contextlib
import zipfile

import aiohttp
import pytest
import yaml
from playwright.async_api import expect

from remora.testing import AgentProcess, eventually
from support.browser import open_tab
from support.processes import free_port
from support.ray import Ray, run_in
from support.reservations import bridge_of, in_driver

PATH = "/api/serve/applications/"
NOT_RUNNING = {"controller_info": {}, "proxies": {}, "applications": {}, "target_capacity": None}
APPLICATION = """
import os
from ray import serve

@serve.deployment(ray_actor_options={"num_cpus": 0.1}, graceful_shutdown_wait_loop_s=0.1)
def greet(request):
    return f"{os.environ['GREETING']}, {request.query_params['name']}"

app = greet.bind()
"""


@pytest.fixture(params=["serve", "old-serve"])
def ray(request):
    # On a busy machine, Serve would give up on its proxy while that still starts.
    with Ray(request.param, env={"RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60"}) as ray:
        ray.start_head()
        yield ray


def config_for(directory, port):
    with zipfile.ZipFile(directory / "app.zip", "w") as archive:
        archive.writestr("app/hello.py", APPLICATION)
    runtime_env = {"working_dir": f"file://{directory}/app.zip", "env_vars": {"GREETING": "Ahoy"}}
    application = {"name": "hello", "import_path": "hello:app", "runtime_env": runtime_env}
    return {"http_options": {"host": "127.0.0.1", "port": port}, "applications": [application]}


async def serve(ray, agent, *arguments):
    done = await run_in(ray.environment, "serve", *arguments, "--address", agent.url)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


async def look_at_the_ui(agent):
    async with open_tab() as page:
        if agent.auth:
            await page.request.post(f"{agent.url}/dashboard/api/authenticate", headers=agent.auth)
        root = page.locator("#root")
        await page.goto(f"{agent.url}/dashboard/#/serve")
        await expect(root).to_contain_text("RUNNING")
        await page.goto(f"{agent.url}/dashboard/#/serve/applications/hello")
        await page.get_by_role("button", name="View").first.click()
        await expect(page.get_by_role("dialog")).to_contain_text("GREETING: <redacted>")
        await page.goto(f"{agent.url}/dashboard/#/serve/system/controller")
        await expect(root).to_contain_text("Deploying")


async def test_deploy_status_config_and_shutdown(ray, start_agent, tmp_path, monkeypatch):
    flags = []
    if ray.environment == "old-serve":  # Its `serve` command has no way to send a token.
        flags = ["--no-auth"]
        monkeypatch.setattr(AgentProcess, "auth", {})
    agent = await ray.start_agent(start_agent, *flags)
    port = free_port()
    config = config_for(tmp_path, port)
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))

    async def greeting():
        with contextlib.suppress(aiohttp.ClientError):
            async with agent.session.get(f"http://127.0.0.1:{port}/?name=Ada") as response:
                return response.status == 200 and await response.text()

    async def is_running():
        application = (await agent.get(PATH))["applications"]["hello"]
        assert application["status"] != "DEPLOY_FAILED", application["message"]
        return application["status"] == "RUNNING"

    async def old_deployment():
        [found] = (await agent.get("/api/snapshot"))["data"]["snapshot"]["deployments"].values()
        return found

    # Before Serve runs, nothing needs a bridge.
    assert await agent.get(PATH) == NOT_RUNNING
    assert (await agent.request("DELETE", PATH)).status == 200
    assert (await agent.get("/remora/v1/snapshot"))["serve"] == {
        "running": False,
        "applications": [],
    }
    assert bridge_of(agent) is None

    wrong = await agent.request("PUT", PATH, json={"applications": [{"name": "s3cret"}]})
    assert (wrong.status, "applications.0.import_path" in wrong.text) == (400, True), wrong.text
    assert "s3cret" not in wrong.text
    assert (await agent.request("PUT", PATH, json=[])).status == 400
    assert (await agent.request("GET", f"{PATH}?api_type=other")).status == 400

    await serve(ray, agent, "deploy", str(tmp_path / "config.yaml"))
    await eventually(is_running, timeout=150)
    assert await eventually(greeting) == "Ahoy, Ada"

    # The application is the cluster's, and needs neither the agent nor its bridge.
    await agent.kill()
    assert await greeting() == "Ahoy, Ada"
    await agent.start()
    assert (await old_deployment())["name"] == "hello_greet"

    status = yaml.safe_load(await serve(ray, agent, "status"))
    assert status["applications"]["hello"]["status"] == "RUNNING"
    assert yaml.safe_load(await serve(ray, agent, "config")) == config["applications"][0]
    assert "hello" in (await agent.get(f"{PATH}?api_type=declarative"))["applications"]
    if ray.environment == "serve":
        assert (await agent.get(f"{PATH}?api_type=imperative"))["applications"] == {}
    in_browser = await agent.request("GET", PATH, headers={**agent.auth, "User-Agent": "Mozilla"})
    assert ("GREETING" in in_browser.text, "Ahoy" in in_browser.text) == (True, False)
    [application] = ((await agent.get("/remora/v1/snapshot"))["serve"])["applications"]
    assert (application["status"], application["route_prefix"]) == ("RUNNING", "/")
    assert [d["running_replicas"] for d in application["deployments"]] == [1]
    deployment = await old_deployment()
    assert (deployment["httpRoute"], len(deployment["actors"])) == ("/", 1)

    await look_at_the_ui(agent)

    # Someone else ends the controller that the bridge has been talking to.
    assert (await agent.request("PUT", PATH, json=config)).status == 200
    await in_driver(ray, "from ray import serve; serve.shutdown()")
    assert (await agent.request("PUT", PATH, json={**config, "applications": []})).status == 200
    assert (await agent.get(PATH))["controller_info"]["node_id"]

    await serve(ray, agent, "shutdown", "--yes")

    async def is_shut_down():
        return await agent.get(PATH) == NOT_RUNNING

    await eventually(is_shut_down)
