"""Certificates, proxies and credentials of a download, which follow Ray's and so requests'."""

import asyncio
import json
import os
import shutil
import ssl
import subprocess
import sys
from base64 import b64encode

import pytest

from remora_plugins.runtime_env.commands import PROGRAMS
from support.packages import failure, zip_of
from support.processes import free_port
from support.tls import Authority


def basic(login):
    return f"Basic {b64encode(login.encode()).decode()}"


@pytest.fixture
def fetch(tmp_path):
    """Run the download program alone, which spares an agent for each set of variables."""

    async def fetch(uri, **variables):
        target = tmp_path / "fetched"
        target.unlink(missing_ok=True)
        order = {
            "uri": uri,
            "target": str(target),
            "version": None,
            "max_bytes": 99,
            "patience": 60,
        }
        env = {"HOME": str(tmp_path), "REMORA_DOWNLOAD": json.dumps(order), **variables}
        command = [sys.executable, "-P", PROGRAMS / "http_fetch.py"]
        done = await asyncio.to_thread(
            subprocess.run, command, env=env, capture_output=True, text=True
        )
        return target.read_text() if target.exists() else done.stdout + done.stderr

    return fetch


class Proxy:
    """An HTTP proxy that notes the first line and the credentials of each request."""

    def __init__(self):
        self.seen = []

    async def serve(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        method, target, _ = first.split()
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        self.seen.append((f"{method} {target}", headers.pop("proxy-authorization", None)))
        address, _, path = target.removeprefix("http://").partition("/")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", address.split(":")[1])
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            headers["connection"] = "close"  # Only a connection's first request is noted.
            rest = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            far_writer.write(f"GET /{path} HTTP/1.0\r\n{rest}\r\n".encode())
        await asyncio.gather(self.copy(reader, far_writer), self.copy(far_reader, writer))

    async def copy(self, reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        finally:
            writer.close()

    def take(self):
        seen, self.seen = self.seen, []
        return seen


@pytest.fixture
async def proxy():
    proxy = Proxy()
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as listener:
        proxy.address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        yield proxy


@pytest.fixture
async def secure(server, aiohttp_server, tmp_path):
    """Gives the URL of a file over HTTPS, and the certificate of its authority."""
    authority = Authority(tmp_path / "tls")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(authority.cert, authority.key)
    server.add("a", b"here")
    port = (await aiohttp_server(server.app(), ssl=context)).port
    return f"https://127.0.0.1:{port}/a", str(authority.ca)


async def test_each_way_to_name_an_authority_is_trusted(fetch, secure, tmp_path):
    url, ca = secure
    other, directory = str(Authority(tmp_path / "other").ca), str(tmp_path / "hashed")
    os.mkdir(directory)
    shutil.copy(ca, directory)
    subprocess.run(["openssl", "rehash", directory], check=True)

    for variables in (
        {"REQUESTS_CA_BUNDLE": ca, "CURL_CA_BUNDLE": other},
        {"REQUESTS_CA_BUNDLE": directory},
        {"CURL_CA_BUNDLE": ca},
        {"SSL_CERT_FILE": ca, "REQUESTS_CA_BUNDLE": other},
        {"SSL_CERT_DIR": directory},
    ):
        assert await fetch(url, **variables) == "here", variables
    for variables in ({"REQUESTS_CA_BUNDLE": other, "CURL_CA_BUNDLE": ca}, {"CURL_CA_BUNDLE": ""}):
        assert "certificate verify failed" in await fetch(url, **variables)
    assert "invalid path: /absent.pem" in await fetch(url, REQUESTS_CA_BUNDLE="/absent.pem")


async def test_the_proxy_variables_choose_the_route(fetch, server, proxy, tmp_path):
    url = server.add("a", b"here")
    (tmp_path / "netrc").write_text("machine localhost login me password filed")
    by_name = proxy.address.replace("127.0.0.1", "localhost")

    for variables, login in (
        ({"HTTP_PROXY": proxy.address, "NO_PROXY": "10.0.0.0/8, localhost"}, None),
        ({"all_proxy": f"http://me:p%40ss@{proxy.address}"}, basic("me:p@ss")),
        ({"http_proxy": f"http://{by_name}", "NETRC": str(tmp_path / "netrc")}, basic("me:filed")),
    ):
        assert await fetch(url, **variables) == "here"
        assert proxy.take() == [(f"GET {url}", login)], variables
    named = url.replace("127.0.0.1", "localhost")
    for uri, exempt in ((url, "a.test, 127.0.0.0/8"), (named, named.split("/")[2]), (url, "*")):
        assert await fetch(uri, ALL_PROXY=proxy.address, no_proxy=exempt) == "here"
        assert proxy.take() == [], exempt


async def test_https_goes_through_a_tunnel(fetch, server, secure, proxy):
    url, ca = secure

    assert await fetch(url, HTTPS_PROXY=f"http://me:pw@{proxy.address}", SSL_CERT_FILE=ca) == "here"

    assert proxy.take() == [(f"CONNECT {url.split('/')[2]}", basic("me:pw"))]
    assert "Proxy-Authorization" not in server.requests[0].headers


async def test_the_proxy_is_chosen_again_at_each_redirect(fetch, server, proxy):
    exempt = server.url.replace("127.0.0.1", "localhost")
    server.redirects = {"1": f"{exempt}/2", "2": server.add("3", b"here")}
    variables = {"HTTP_PROXY": f"http://me:pw@{proxy.address}", "NO_PROXY": "localhost"}

    assert await fetch(f"{server.url}/1", **variables) == "here"

    assert proxy.take() == [(f"GET {server.url}/{name}", basic("me:pw")) for name in "13"]
    assert "Proxy-Authorization" not in server.requests[1].headers


async def test_each_host_gets_its_own_credentials(fetch, server, tmp_path):
    logins = "machine 127.0.0.1 login a password 1\nmachine localhost login b password 2"
    (tmp_path / ".netrc").write_text(logins)
    server.redirects = {"1": server.add("2", b"here").replace("127.0.0.1", "localhost")}

    for root in (server.url, server.url.replace("://", "://own:p%2F@")):
        assert await fetch(f"{root}/1", RAY_RUNTIME_ENV_BEARER_TOKEN="unused") == "here"

    sent = [request.headers["Authorization"] for request in server.requests]
    assert sent == [basic(login) for login in ("a:1", "b:2", "own:p/", "b:2")]


async def test_a_bad_setting_is_named_without_its_secret(fetch, server):
    url, closed = f"{server.url}/a?key=secret", f"127.0.0.1:{free_port()}"
    for variables, cause in (
        ({"RAY_RUNTIME_ENV_BEARER_TOKEN": "secret\nx"}, "BEARER_TOKEN must be one line"),
        ({"HTTP_PROXY": "http://me:secret@host:port"}, "proxy variable is not valid"),
        ({"HTTP_PROXY": f"http://me:secret@{closed}"}, "through the proxy: Connection refused"),
    ):
        message = await fetch(url, **variables)
        assert cause in message
        assert "secret" not in message


async def test_the_agents_token_stays_with_its_host_and_a_signed_url_intact(start_agent, server):
    signed = "/a%2Fb.zip?credential=id%2F2026%2Fs3&signature=x%2By%3D"
    server.add("a/b.zip", zip_of({"a": "here"}))
    server.redirects = {"1": "/2", "2": server.url.replace("127.0.0.1", "localhost") + signed}
    agent = await start_agent(env={"RAY_RUNTIME_ENV_BEARER_TOKEN": "secret\n"})
    jobs_own = {"RAY_RUNTIME_ENV_BEARER_TOKEN": "other", "http_proxy": f"127.0.0.1:{free_port()}"}

    env = {"working_dir": f"{server.url}/1", "env_vars": jobs_own}
    assert await agent.run("cat a", runtime_env=env) == "here"

    sent = [(request.raw_path, request.headers.get("Authorization")) for request in server.requests]
    assert sent == [("/1", "Bearer secret"), ("/2", "Bearer secret"), (signed, None)]
    assert server.requests[0].headers["User-Agent"] == "ray-runtime-env-curl/1.0"
    assert "secret" not in await failure(agent, {"working_dir": f"{server.url}/3"}) + agent.output


async def test_the_user_agent_can_be_set(fetch, server):
    assert await fetch(server.add("a", b"here"), RAY_RUNTIME_ENV_HTTP_USER_AGENT="ours/1") == "here"

    assert server.requests[0].headers["User-Agent"] == "ours/1"
