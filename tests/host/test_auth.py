"""Closed by default."""

import asyncio

import aiohttp
import pytest

HEALTH = ["/api/healthz", "/api/gcs_healthz", "/api/local_raylet_healthz", "/-/healthz"]


async def status(agent, headers, method="GET", path="/api/jobs/"):
    return (await agent.request(method, path, headers=headers)).status


async def test_the_first_credential_present_decides(agent):
    right, wrong = f"Bearer {agent.token}", "Bearer wröng"
    cookie = {"Cookie": f"ray-authentication-token={agent.token}"}

    assert await status(agent, {}) == 401
    assert await status(agent, {"Authorization": wrong}) == 403
    assert await status(agent, {"Authorization": agent.token}) == 403
    assert await status(agent, {"Authorization": right}) == 200
    assert await status(agent, {"X-Ray-Authorization": right}) == 200
    assert await status(agent, {"Authorization": wrong, "X-Ray-Authorization": right}) == 403
    assert await status(agent, cookie) == 200
    assert await status(agent, {"Cookie": "ray-authentication-token="}) == 403
    assert await status(agent, cookie, "POST") == 403
    assert await status(agent, {}, path="/no/such/route") == 401


async def test_only_health_and_the_page_are_open(agent):
    document = await agent.get("/remora/v1/openapi.json")
    open_routes = set()
    for template, methods in document["paths"].items():
        path = template.replace("{", "").replace("}", "")
        for method in methods:
            if await status(agent, {}, method.upper(), path) != 401:
                open_routes.add(template)

    page = {"/", "/favicon.ico", "/static/{name}", "/dashboard"}
    page |= {"/dashboard/", "/dashboard/favicon.ico", "/dashboard/static/{name}"}
    assert open_routes - page - {"/api/authenticate"} == {*HEALTH, "/api/authentication_mode"}
    for path in HEALTH:
        assert "success" in (await agent.request("GET", path, headers={})).text
        assert await status(agent, {}, "HEAD", path) == 200


async def test_a_websocket_needs_the_token_and_our_origin(agent):
    url = f"{agent.url}/api/jobs/{await agent.submit('true')}/logs/tail"
    for headers, expected in [({}, 401), (agent.auth | {"Origin": "http://site.example"}, 403)]:
        with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
            await agent.session.ws_connect(url, headers=headers)
        assert refused.value.status == expected


async def test_a_browser_may_only_read_and_only_from_our_origin(agent):
    assert await status(agent, agent.auth | {"Origin": agent.url}) == 200
    assert await status(agent, agent.auth | {"Origin": agent.url}, "POST") == 405
    for origin in ("http://site.example", "null", "http://127.0.0.1:1"):
        assert await status(agent, agent.auth | {"Origin": origin}) == 403


@pytest.mark.parametrize(
    ("flags", "env"), [(["--no-auth"], {}), ([], {"RAY_AUTH_MODE": "disabled"})]
)
async def test_with_auth_off_a_foreign_host_is_refused(start_agent, flags, env):
    agent = await start_agent(*flags, env=env, config="allowed_hosts = ['head.svc']")

    assert await agent.get("/api/authentication_mode") == {"authentication_mode": "disabled"}
    assert await status(agent, {}) == 200
    assert await status(agent, agent.auth) == 401
    for host, expected in [("localhost:1", 200), ("head.svc", 200), ("site.example", 403)]:
        assert await status(agent, {"Host": host}) == expected
    assert await status(agent, {"Origin": "http://site.example"}) == 403


async def test_a_job_finds_a_token_file_that_the_agent_got_by_a_relative_path(start_agent):
    variables = {"RAY_AUTH_TOKEN": None, "RAY_AUTH_TOKEN_PATH": "token"}
    agent = await start_agent(
        env=variables, token="relative", prefix=["sh", "-c", 'echo relative >token; exec "$@"', "-"]
    )

    assert await agent.run('cat "$RAY_AUTH_TOKEN_PATH"') == "relative\n"


async def test_a_malformed_request_puts_no_token_in_the_log(start_agent):
    agent = await start_agent(config="log_level = 'debug'")
    host, port = agent.url.removeprefix("http://").split(":")
    reader, writer = await asyncio.open_connection(host, port)

    writer.write(b"GET / HTTP/1.1\r\nAuthorization : Bearer someone-elses-token\r\n\r\n")

    assert b" 400 " in await reader.readline()
    writer.close()
    assert "someone-elses-token" not in agent.output
