"""The prefix, which needs no Ray, and what is said where there is none."""

import sys
from pathlib import Path

import pytest

from support.plugins import assert_the_rest_serves, write_plugins
from support.processes import free_port

ECHO = """
    @table.get("/echo/{word}")
    @table.post("/echo/{word}")
    async def echo(agent, request):
        return [request.rel_url.raw_path_qs, request.match_info["word"]]

    @table.get("/crash")
    async def crash(agent, request):
        raise ValueError

    @table.get("/dashboard/mine")
    @table.get("/mine")
    async def mine(agent, request):
        return request.path
"""


async def test_other_plugins_routes_answer_below_the_prefix_as_at_the_root(start_agent, tmp_path):
    agent = await start_agent(plugins=write_plugins(tmp_path, echo=ECHO))
    await agent.run("true", submission_id="a", runtime_env={"env_vars": {"KEY": "hush"}})

    assert await agent.get("/dashboard/echo/a%2Fb?c=%26/d") == await agent.get(
        "/echo/a%2Fb?c=%26/d"
    )
    assert (await agent.request("GET", "/dashboard/memory_profile?pid=1")).status == 501
    assert await agent.get("/dashboard/mine") == "/dashboard/mine"
    assert (await agent.request("GET", "/dashboard/echo/a", headers={})).status == 401
    assert (await agent.request("POST", "/dashboard/echo/a")).status == 405
    crashed = await agent.request("GET", "/dashboard/crash")
    assert (crashed.status, "'echo'" in crashed.text) == (500, True)
    browser = {**agent.auth, "User-Agent": "Mozilla"}
    job = await agent.get("/dashboard/api/jobs/a", headers=browser)
    assert job["runtime_env"]["env_vars"] == {"KEY": "<redacted>"}


async def test_a_plugin_keeps_a_path_that_the_dashboard_has_too(start_agent, tmp_path):
    source = """
        @table.get("/events")
        @table.get("/nodes/{name}")
        async def older(agent, request):
            return "mine"
    """
    agent = await start_agent(plugins=write_plugins(tmp_path, older=source))

    assert (await agent.get("/events"), await agent.get("/nodes/a")) == ("mine", "mine")
    paths = (await agent.get("/remora/v1/openapi.json"))["paths"]
    assert (paths["/events"]["get"]["tags"], "/nodes/{id}" in paths) == (["older"], False)
    assert (await agent.plugin("dashboard"))["state"] == "running"


async def test_a_plugin_with_pages_below_the_prefix_keeps_all_of_it(start_agent, tmp_path):
    source = """
        @table.get("/dashboard/{page:.*}")
        async def older(agent, request):
            return "mine"
    """
    agent = await start_agent(plugins=write_plugins(tmp_path, older=source))

    for page in ("", "static/app.js", "metrics", "nodes"):
        assert await agent.get(f"/dashboard/{page}") == "mine"


@pytest.mark.parametrize("name", ["dashboard", "inspect", "profiling", "queue", "ray_metrics"])
async def test_a_plugin_keeps_a_name_that_a_built_in_took_later(start_agent, tmp_path, name):
    source = """
        class Own(Settings):
            title: str = ""

        @hookimpl
        def settings_type():
            return Own

        @table.get("/title")
        async def title(agent, request):
            return agent.settings(Own).title
    """
    plugins = write_plugins(tmp_path, **{name: source})
    agent = await start_agent(plugins=plugins, config=f'[{name}]\ntitle = "mine"')

    assert await agent.get("/title") == "mine"
    await assert_the_rest_serves(agent)


async def test_the_prefix_goes_with_the_plugin(start_agent):
    agent = await start_agent(config="[dashboard]\nenabled = false")

    for path in ("/dashboard/", "/dashboard/api/jobs/", "/nodes?view=summary"):
        assert (await agent.request("GET", path)).status == 404


async def test_it_says_that_there_is_no_cluster_and_loads_nothing(start_agent):
    agent = await start_agent(config="[machine]\nenabled = false")

    assert "psutil" not in Path(f"/proc/{agent.pid}/maps").read_text()
    for path in ("/dashboard/", "/nodes?view=summary", "/logical/actors", "/events"):
        reply = await agent.request("GET", path)
        assert (reply.status, "--gcs-address" in reply.text) == (501, True)


async def test_it_says_that_ray_is_not_installed(start_agent):
    flags = ("--gcs-address", f"127.0.0.1:{free_port()}", "--ray-python", sys.executable)
    agent = await start_agent(*flags)

    reply = await agent.request("GET", "/dashboard/", headers={})

    assert (reply.status, "--ray-python has no Ray" in reply.text) == (501, True)
    assert (await agent.request("GET", "/logical/actors")).status == 503
