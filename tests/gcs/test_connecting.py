"""Reaching a GCS that is late, that refuses us, or that speaks TLS."""

import asyncio
import signal
import subprocess

import aiohttp
import psutil
import pytest

from remora.testing import eventually
from support.processes import processes_with
from support.ray import Ray


async def test_the_agent_waits_for_a_gcs_that_is_not_up_and_says_so(start_agent):
    with Ray() as ray:
        agent = await ray.start_agent(start_agent)
        assert f"{ray.address} cannot be reached: connection refused" in agent.output
        assert "keeps trying" in agent.output
        down = await agent.request("GET", "/api/gcs_healthz")
        assert (down.status, "connection refused" in down.text) == (503, True)
        stranger = await ray.start_agent(start_agent, token="not-the-clusters-token")

        ray.start_head()

        async def healthy():
            return (await agent.request("GET", "/api/healthz")).status == 200

        await eventually(healthy)
        assert await stranger.exited() == 1

        refused = await ray.start_agent(start_agent, token="not-the-clusters-token", wait=False)
        assert await refused.exited() == 1
        [line] = refused.output.splitlines()
        assert "refuses the token" in line
        assert "not-the-clusters-token" not in line


async def test_the_agent_still_obeys_sigterm_after_losing_a_connection_in_a_call(start_agent):
    not_a_gcs = await start_agent()
    agent = await start_agent("--gcs-address", not_a_gcs.url.removeprefix("http://"))

    assert "connection lost" in agent.output
    assert await agent.kill(signal.SIGTERM) == 0


async def test_a_transfer_that_is_stuck_ends_quietly_with_its_agent(minimal_ray, start_agent):
    agent = await minimal_ray.start_agent(start_agent, config="store_timeout = 60")
    minimal_ray.freeze()
    package = bytes(2_000_000)
    upload = asyncio.create_task(agent.request("PUT", "/api/packages/gcs/a.zip", data=package))

    def transfer_is_connected():
        return any(child.net_connections() for child in psutil.Process(agent.pid).children())

    await eventually(transfer_is_connected)
    await agent.kill()

    await eventually(lambda: not processes_with("HOME", str(agent.directory)))
    assert "Traceback" not in agent.output
    with pytest.raises(aiohttp.ClientError):
        await upload
    minimal_ray.thaw()


async def test_a_gcs_under_rays_tls_settings_is_reached(start_agent, tmp_path):
    cert, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=ray -addext"
    names = "subjectAltName=IP:127.0.0.1,DNS:localhost"
    subprocess.run([*make.split(), names, "-out", cert, "-keyout", key], check=True)
    tls = {
        "RAY_USE_TLS": "1",
        "RAY_TLS_SERVER_CERT": str(cert),
        "RAY_TLS_SERVER_KEY": str(key),
        "RAY_TLS_CA_CERT": str(cert),
    }
    with Ray(env=tls) as ray:
        ray.start_head()
        agent = await ray.start_agent(start_agent)
        plain = await ray.start_agent(start_agent, env={"RAY_USE_TLS": "0"})

        await agent.run("python -c 'import ray; ray.init()'", submission_id="secure")

        assert (await agent.job("secure"))["job_id"] == "01000000"
        assert (await plain.request("GET", "/api/gcs_healthz")).status == 503
