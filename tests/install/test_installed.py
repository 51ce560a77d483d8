"""The wheel, the sdist, a git URL and the .deb, each used outside the checkout."""

import configparser
import os
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from aiohttp import web

import remora
from support.commands import in_background, variables
from support.fleet import start_fleet
from support.packages import zip_of
from support.plugins import assert_the_rest_serves
from support.redis import Redis
from support.wheels import (
    PROJECT,
    PYTHONS,
    Environment,
    copy_project,
    offline_variables,
    project_wheel,
    run_offline,
)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return project_wheel(tmp_path_factory)


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    repository = copy_project(tmp_path_factory.mktemp("git") / "remora")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run_offline(*git, "init")
    run_offline(*git, "add", ".")
    run_offline(*git, "commit", "--no-verify", "--no-gpg-sign", "-m", "Everything")
    return f"git+{repository.as_uri()}"


async def assert_runs_a_job(start_agent, *program):
    # The fixture's command starts with this checkout's `python -m remora`, which is cut out.
    swap = f'shift 3; exec {" ".join(map(str, program))} "$@"'
    agent = await start_agent(prefix=["sh", "-c", swap, "sh"])
    assert str(PROJECT) not in Path(f"/proc/{agent.pid}/maps").read_text()
    assert await agent.run("echo installed") == "installed\n"
    plugins = (await agent.get("/remora/v1/status"))["plugins"]
    assert [plugin for plugin in plugins if plugin["state"] == "failed"] == []


@pytest.mark.parametrize("version", PYTHONS)
@pytest.mark.parametrize("source", ["wheel", "git_url"])
async def test_an_install_runs_a_job_and_takes_at_most_30_mb(
    source, version, request, start_agent, tmp_path
):
    environment = Environment(tmp_path / "venv", version)
    environment.install(request.getfixturevalue(source))

    files = [path for path in environment.site_packages.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files if path.suffix != ".pyc") <= 30_000_000
    await assert_runs_a_job(start_agent, environment.bin / "remora")
    unit = environment.run("remora", "service", "install", "--dry-run")
    assert f"\nExecStart={environment.bin}/remora agent " in unit


async def test_the_lowest_declared_versions_work(wheel, start_agent, aiohttp_server, tmp_path):
    setup = configparser.ConfigParser()
    setup.read(PROJECT / "setup.cfg")
    environment = Environment(tmp_path / "venv", "3.12")
    environment.install(wheel, *setup["options"]["install_requires"].replace(">=", "==").split())
    (tmp_path / "code.zip").write_bytes(zip_of({"a": "downloaded"}))
    site = web.Application()
    site.router.add_static("/", tmp_path)
    url = (await aiohttp_server(site)).make_url("/code.zip")
    (tmp_path / "env.yaml").write_text(f"working_dir: {url}")

    with Redis() as redis:
        a, b = await start_fleet(redis, start_agent, "ab", python=environment.python)
        command = [environment.bin / "remora", "job", "submit", "--submission-id", "old"]
        command += ["--runtime-env", tmp_path / "env.yaml", "--", "cat", "a"]
        async with in_background(command, variables(a)) as submit:
            assert await submit.wait() == 0, await submit.stderr.read()

        assert await b.logs("old") == "downloaded"
        assert (await b.request("GET", "/metrics")).status == 200
        assert len((await b.get("/remora/v1/snapshot"))["nodes"]) == 2
        await assert_the_rest_serves(b)
    assert "Traceback" not in a.output + b.output


def test_the_wheel_adds_two_import_names_and_no_more(wheel):
    top_level = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    metadata = f"remora_agent-{remora.__version__}.dist-info"
    assert top_level == {"remora", "remora_plugins", metadata}


def test_the_sdist_builds_the_same_wheel(wheel, tmp_path):
    source = copy_project(tmp_path / "source")
    run_offline(sys.executable, "-m", "build", "--outdir", tmp_path, source)

    def contents(path):
        files = zipfile.ZipFile(path).infolist()
        return {file.filename: file.CRC for file in files if ".dist-info/" not in file.filename}

    assert contents(tmp_path / wheel.name) == contents(wheel)
    listed = run_offline("tar", "-tf", *tmp_path.glob("*.tar.gz"))
    for name in ("systemd/remora.service", "systemd/agent.toml", "packaging/build-deb"):
        assert f"/{name}\n" in listed


@pytest.mark.skipif(not os.path.exists("/etc/debian_version"), reason="needs Debian's tools")
async def test_the_deb_holds_all_but_python_and_says_what_it_is_tied_to(
    wheel, start_agent, tmp_path
):
    env = offline_variables() | {"PIP": str(Path(sys.executable).with_name("pip"))}
    subprocess.run([PROJECT / "packaging/build-deb", wheel, tmp_path], env=env, check=True)
    [package] = tmp_path.glob("*.deb")
    root = tmp_path / "root"
    run_offline("dpkg-deb", "--extract", package, root)

    python = root / "opt/remora/bin/python"
    depends = run_offline("dpkg-deb", "--field", package, "Depends")
    assert depends.startswith(f"{python.resolve().name}, libc6 (>= {platform.libc_ver()[1]})")
    architecture = run_offline("dpkg-deb", "--field", package, "Architecture")
    assert architecture == run_offline("dpkg", "--print-architecture")
    unit = root / "lib/systemd/system/remora.service"
    assert unit.read_text() == (PROJECT / "systemd/remora.service").read_text()
    assert "_REMORA_COMPLETE" in (root / "usr/share/bash-completion/completions/remora").read_text()
    await assert_runs_a_job(start_agent, python, root / "usr/bin/remora")
