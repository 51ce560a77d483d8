"""Packages from a web server and from an S3 server, both on loopback."""

import socket
import ssl
import subprocess

import psutil
import pytest

from remora.testing import eventually
from support.packages import cached, failure, tar_of, zip_of
from support.processes import free_port
from support.ray import ray_bin, require_isolation
from support.tls import Authority


async def test_a_url_is_downloaded_again_only_when_it_has_changed(agent, server):
    for text, downloads in (("one", 1), ("one", 1), ("two", 2)):
        url = server.add("zip/refs/heads/main", zip_of({"project-main/a": text}))
        assert await agent.run("cat a", runtime_env={"working_dir": url}) == text
        assert server.downloads["zip/refs/heads/main"] == downloads


async def test_a_download_is_tried_again_and_then_the_cache_stands_in(agent, server):
    env = {"working_dir": server.add("a.tar.xz", tar_of({"a": "whole"}, "xz"))}
    server.faults = [503, "cut"]
    assert await agent.run("cat a", runtime_env=env) == "whole"

    server.faults = [503] * 3
    assert (await agent.run("cat a", runtime_env=env)).endswith("in the cache is used.\nwhole")

    server.faults = [403]
    assert "answered 403" in await failure(agent, env)


async def test_a_failed_download_names_the_url_without_its_credentials(start_agent, server):
    limits = "download_timeout = 1\ndownload_tries = 2\nmax_package_size = 100"
    agent = await start_agent(config=f"[runtime_env]\n{limits}")
    server.add("large.zip", bytes(101))

    async def fails(root, name, cause):
        url = f"{root.replace('://', '://user:secret@')}/{name}?signature=secret%2F"
        message = await failure(agent, {"py_modules": [url]})
        assert name in message
        assert cause in message
        assert "secret" not in message + agent.output

    await fails(server.url, "absent.zip", "answered 404")
    [request] = server.requests
    assert request.headers["Authorization"] == "Basic dXNlcjpzZWNyZXQ="
    assert request.raw_path == "/absent.zip?signature=secret%2F"
    await fails(server.url, "large.zip", "limit of 100 bytes")
    await fails(f"http://127.0.0.1:{free_port()}", "refused.zip", "Cannot connect")
    server.gate.clear()
    await fails(server.url, "silent.zip", "silent for 1 s")
    assert list((agent.state_dir / "cache").iterdir()) == []


async def test_https_needs_a_trusted_certificate(start_agent, server, aiohttp_server, tmp_path):
    authority = Authority(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(authority.cert, authority.key)
    server.url = f"https://127.0.0.1:{(await aiohttp_server(server.app(), ssl=context)).port}"
    env = {"working_dir": server.add("a.zip", zip_of({"a": "here"}))}

    trusting = await start_agent(env={"SSL_CERT_FILE": str(authority.ca)})
    assert await trusting.run("cat a", runtime_env=env) == "here"
    as_in_ray = await start_agent(env={"REQUESTS_CA_BUNDLE": f"../{authority.ca.name}"})
    assert await as_in_ray.run("cat a", runtime_env=env) == "here"
    wary = await start_agent(config="[runtime_env]\ndownload_tries = 1")
    assert "certificate verify failed" in await failure(wary, env)


async def test_stopping_a_job_ends_its_download_and_not_the_next_jobs(agent, server):
    env = {"working_dir": server.add("a.zip", zip_of({"a": "here"}))}
    server.gate.clear()
    first = await agent.submit("true", runtime_env=env)
    await eventually(lambda: server.requests)
    second = await agent.submit("cat a", runtime_env=env)

    await agent.stop(first)
    await agent.wait_until(first, "STOPPED")
    server.gate.set()

    await agent.wait_until(second, "SUCCEEDED")
    assert await agent.logs(second) == "here"


@pytest.fixture
async def s3(tmp_path, request):
    """rclone's S3 server. Gives its one bucket's directory, and a client's variables."""
    require_isolation()
    rclone, port = ray_bin("minimal").parents[1] / "rclone/bin/rclone", free_port()
    if not rclone.exists():
        pytest.skip("tests/install-rays needs micromamba to install rclone")
    (tmp_path / "s3/bucket").mkdir(parents=True)
    keys = getattr(request, "param", ["--auth-key=test-id,test-key"])
    options = [f"--addr=127.0.0.1:{port}", "--dir-cache-time=0", *keys]
    process = subprocess.Popen([rclone, "serve", "s3", "--config=", *options, tmp_path / "s3"])

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        await eventually(listening)
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "test-id",
            "AWS_SECRET_ACCESS_KEY": "test-key",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        yield tmp_path / "s3/bucket", variables
    finally:
        process.kill()
        process.wait()


async def test_s3_works_with_the_jobs_credentials_and_outside_the_agent(agent, s3):
    bucket, variables = s3
    env = {"working_dir": "s3://bucket/project.zip", "env_vars": variables}
    assert "s3://bucket/project.zip failed: there is no such file" in await failure(agent, env)

    for text in ("one", "two"):
        (bucket / "project.zip").write_bytes(zip_of({"project/a": text}))
        assert await agent.run("cat a", runtime_env=env) == text
    assert len(await cached(agent, "download")) == 2

    wrong = {**env, "env_vars": {**variables, "AWS_SECRET_ACCESS_KEY": "wrong"}}
    assert "s3://bucket/project.zip failed" in await failure(agent, wrong)
    assert psutil.Process(agent.pid).memory_info().rss < 80 * 2**20


@pytest.mark.parametrize("s3", [[]], ids=["no keys"], indirect=True)
async def test_a_public_s3_object_needs_no_credentials(start_agent, s3, server):
    bucket, variables = s3
    (bucket / "project.zip").write_bytes(zip_of({"project/a": "public"}))
    no_keys = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
    agent = await start_agent(env=variables | no_keys)

    env = {"working_dir": "s3://bucket/project.zip"}
    assert await agent.run("cat a", runtime_env=env) == "public"

    server.faults = [403] * 9
    private = {**env, "env_vars": {"AWS_ENDPOINT_URL": server.url}}
    assert "no AWS credentials were found" in await failure(agent, private)
    assert not any("Authorization" in request.headers for request in server.requests)
