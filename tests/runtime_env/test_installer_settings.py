"""`pip` installs what pip would, and `uv` what uv would, whichever of the two a node has."""

import base64
import shutil
import site
import ssl
import sys
import venv
from pathlib import Path

import pytest
from aiohttp import web

from support.packages import failure, wheel_of, write_wheel, zip_of
from support.tls import Authority
from support.wheels import editable_from_git

IMPORT = "python -c 'import tool'"


def interpreter(directory, *sites):
    venv.create(directory, symlinks=True)
    [own] = directory.glob("lib/*/site-packages")
    (own / "more.pth").write_text("".join(f"import site; site.addsitedir({s!r})\n" for s in sites))
    return directory / "bin/python"


@pytest.fixture
async def agent(start_agent, tmp_path):
    """Its jobs' interpreter has only pip, so that no second pip is started to reach it."""
    python = interpreter(tmp_path / "base")
    [own] = (tmp_path / "base").glob("lib/*/site-packages")
    (own / "pip").symlink_to(Path(site.getsitepackages()[0], "pip"))
    return await start_agent("--ray-python", str(python))


def index_of(server, label):
    """Serve an index whose `tool` prints `label`."""
    name, content = wheel_of("tool", f"print({label!r})")
    server.add(f"{label}/tool/", f'<a href="/{label}/{name}">{name}</a>'.encode())
    server.add(f"{label}/{name}", content)
    return f"{server.url}/{label}"


def pip_conf(directory, *lines):
    """Return the variables for these settings. They override the machine's own files."""
    cleared = ("extra-index-url =", "find-links =", "constraint =")
    own = [line for line in cleared if not any(given.startswith(line) for given in lines)]
    (directory / "pip.conf").write_text("\n".join(["[global]", *lines, *own, "[install]", *own]))
    places = {"PIP_CONFIG_FILE": str(directory / "pip.conf"), "XDG_CONFIG_DIRS": str(directory)}
    return {**places, "PIP_NO_INDEX": "0"}


async def outcome(agent, packages, field="pip", **variables):
    """Return which installer had the last word, and what its `tool` printed."""
    log = await agent.run(IMPORT, runtime_env={field: packages, "env_vars": variables})
    assert "secret" not in log
    return "pip" if "Successfully installed" in log else "uv", log.splitlines()[-1]


async def test_no_setting_of_uvs_steers_a_pip_field(agent, server, tmp_path):
    private, public = index_of(server, "private"), index_of(server, "public")
    with_password = private.replace("://", "://user:secret@")
    variables = pip_conf(tmp_path, f"index-url = {with_password}", "timeout = 0.5")
    variables |= dict.fromkeys(("UV_DEFAULT_INDEX", "UV_INDEX", "UV_EXTRA_INDEX_URL"), public)
    (agent.directory / "uv.toml").write_text(f'[[index]]\nurl = "{public}"')
    variables |= {"UV_CONFIG_FILE": str(agent.directory / "uv.toml"), "PIP_INDEX_URL": ""}

    assert await outcome(agent, ["tool"], **variables) == ("uv", "private")
    assert not [request for request in server.requests if "public" in request.path]


async def test_of_two_indexes_with_one_version_pip_picks(agent, server, tmp_path):
    first, extra = index_of(server, "first"), index_of(server, "extra")
    variables = pip_conf(tmp_path, f"index-url = {first}", f"extra-index-url = {extra}")

    assert await outcome(agent, ["tool"], **variables) == ("pip", "extra")


async def test_the_pip_conf_of_the_jobs_interpreter_counts(agent, server, tmp_path):
    variables = pip_conf(tmp_path / "base", f"index-url = {index_of(server, 'private')}")
    variables["PIP_CONFIG_FILE"] = ""

    assert await outcome(agent, ["tool"], **variables) == ("uv", "private")
    assert await outcome(agent, ["--pre", "tool"], **variables) == ("pip", "private")


async def test_a_wheelhouse_under_home_is_found_and_watched(agent, tmp_path):
    variables = pip_conf(tmp_path, "find-links = ~/wheels") | {"PIP_NO_INDEX": "1"}
    for text in ("old", "rebuilt"):
        write_wheel(agent.directory / "wheels", "tool", f"print({text!r})")
        assert await outcome(agent, ["tool"], **variables) == ("uv", text)


async def test_a_file_of_constraints_is_obeyed_and_watched(agent, tmp_path):
    variables = {"PIP_FIND_LINKS": str(tmp_path / "w"), "PIP_CONSTRAINT": str(tmp_path / "c.txt")}
    for version in "123":
        write_wheel(tmp_path / "w", "tool", f"print({version})", version=version)
    for version in "12":
        (tmp_path / "c.txt").write_text(f"tool<={version}")
        assert await outcome(agent, ["tool"], **variables) == ("uv", version)


async def test_a_private_authority_is_trusted_only_as_pip_would(
    agent, server, aiohttp_server, tmp_path
):
    authority, other = Authority(tmp_path / "tls"), Authority(tmp_path / "other")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(authority.cert, authority.key)
    server.url = f"https://127.0.0.1:{(await aiohttp_server(server.app(), ssl=context)).port}"
    variables = pip_conf(tmp_path, f"index-url = {index_of(server, 'private')}", "retries = 0")
    variables |= {"REQUESTS_CA_BUNDLE": "", "CURL_CA_BUNDLE": "", "SSL_CERT_FILE": str(other.ca)}

    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"):
        trusting = variables | {name: str(authority.ca)}
        assert await outcome(agent, [f"tool!=0.{len(name)}"], **trusting) == ("uv", "private")


async def test_pip_asks_keyring_when_uv_is_refused(agent, server, aiohttp_server, tmp_path):
    @web.middleware
    async def guard(request, handler):
        expected = f"Basic {base64.b64encode(b'me:secret').decode()}"
        is_known = request.headers.get("Authorization") == expected
        return await handler(request) if is_known else web.Response(status=401)

    application = server.app()
    application.middlewares.append(guard)
    server.url = f"http://me@127.0.0.1:{(await aiohttp_server(application)).port}"
    [packages] = (tmp_path / "base").glob("lib/*/site-packages")
    (packages / "keyring").mkdir()
    (packages / "keyring/__init__.py").write_text("def get_password(url, user): return 'secret'")
    variables = pip_conf(tmp_path, f"index-url = {index_of(server, 'private')}")

    assert await outcome(agent, ["tool"], **variables) == ("pip", "private")


async def test_an_editable_from_git_installs(agent, tmp_path):
    assert await outcome(agent, [editable_from_git(tmp_path, "tool")]) == ("pip", "from git")


async def test_pip_starts_afresh_where_uv_chose_another_version(agent, tmp_path):
    write_wheel(tmp_path / "pre", "user", requires=["tool>=1.0a1"])
    for version in ("1.0", "2.0b1"):
        write_wheel(tmp_path / "pre", "tool", f"print({version!r})", version=version)
    assert await outcome(agent, ["user"], PIP_FIND_LINKS=str(tmp_path / "pre")) == ("pip", "2.0b1")

    write_wheel(tmp_path / "capped", "tool", "print('fits')")
    write_wheel(tmp_path / "capped", "tool", version="2", requires=["user\nRequires-Python: <3.9"])
    write_wheel(tmp_path / "capped", "user")
    env = {"pip": ["tool"], "env_vars": {"PIP_FIND_LINKS": str(tmp_path / "capped")}}
    log = await agent.run(f"{IMPORT}; ls $VIRTUAL_ENV/lib/*/*/*.py | wc -l", runtime_env=env)
    assert "tool-2 asks for Python <3.9, so pip starts afresh." in log
    assert log.endswith("fits\n1\n")


class TestWithoutUv:
    @pytest.fixture
    async def agent(self, start_agent, tmp_path):
        python = interpreter(tmp_path / "agent", *site.getsitepackages())
        (tmp_path / "bin").mkdir()
        for program in ("sh", "cp", "cat"):
            (tmp_path / "bin" / program).symlink_to(shutil.which(program))
        env = {"PATH": str(tmp_path / "bin"), "UV_OFFLINE": None, "XDG_CONFIG_HOME": None}
        return await start_agent("--ray-python", str(python), python=python, env=env)

    async def test_pip_installs_from_uvs_index_and_no_other(self, agent, server, tmp_path):
        write_wheel(tmp_path / "wheels", "tool", "print('pips own')", version="2")
        variables = pip_conf(tmp_path, f"find-links = {tmp_path}/wheels") | {"PIP_NO_INDEX": "1"}
        assert await outcome(agent, ["tool"], "uv", **variables) == ("pip", "pips own")

        variables["UV_INDEX_URL"] = index_of(server, "private").replace("://", "://me:secret@")
        assert await outcome(agent, ["tool"], "uv", **variables) == ("pip", "private")

    async def test_other_settings_need_uv_itself(self, agent, server, tmp_path):
        private = index_of(server, "private")
        (agent.directory / ".config/uv").mkdir(parents=True)
        (agent.directory / ".config/uv/uv.toml").write_text(f'index-url = "{private}"')
        write_wheel(tmp_path / "wheels", "tool", "print('pips own')")
        links = {"PIP_FIND_LINKS": str(tmp_path / "wheels")}

        env = {"uv": ["tool"], "env_vars": {**links, "UV_INDEX": private}}
        assert "lacks uv, which is needed for UV_INDEX, uv.toml" in await failure(agent, env)

        script, info = "uv-1.data/scripts/uv", "uv-1.dist-info"
        files = {
            script: f'#!/bin/sh\nexec {Path(sys.executable).with_name("uv")} "$@"',
            f"{info}/METADATA": "Metadata-Version: 2.1\nName: uv\nVersion: 1\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": "",
        }
        (tmp_path / "wheels/uv-1-py3-none-any.whl").write_bytes(zip_of(files, [script]))
        log = await agent.run(IMPORT, runtime_env={"uv": ["tool"], "env_vars": links})
        assert log.endswith(" + tool==1.0\nprivate\n")
