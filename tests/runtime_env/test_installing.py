"""`pip`, `uv`, `conda` and `py_executable`, on an interpreter that has Ray and no pip."""

import asyncio
import os
import shlex
import sys
import venv
from importlib.metadata import version

import pytest

from remora.testing import eventually
from support.packages import (
    cached,
    conda_environment,
    failure,
    project_of,
    upload,
    wheel_of,
    write_wheel,
    zip_of,
)
from support.processes import processes_with
from support.ray import ray_bin

HERE = "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"
IMPORT = "python -c 'import tool'"


@pytest.fixture
async def agent(start_agent, request):
    config = f"[runtime_env]\nuse_uv = {str(getattr(request, 'param', 'uv') == 'uv').lower()}"
    return await start_agent("--ray-python", str(ray_bin("minimal") / "python"), config=config)


with_each_installer = pytest.mark.parametrize("agent", ["uv", "pip"], indirect=True)


async def last_line(agent, entrypoint, runtime_env):
    return (await agent.run(entrypoint, runtime_env=runtime_env)).splitlines()[-1]


@with_each_installer
async def test_the_environment_is_layered_on_the_jobs_interpreter(agent, tmp_path):
    source = (
        "import importlib.util as u; print(u.find_spec('ray').origin, u.find_spec('idna').origin)"
    )
    write_wheel(tmp_path / "wheels", "tool", source, requires=["ray", "idna>=3.999"])
    write_wheel(tmp_path / "wheels", "idna", version="3.999")
    options = ["--no-index", "--find-links", str(tmp_path / "wheels")]
    env = {"pip": {"packages": ["tool"], "pip_install_options": options}}

    log = await agent.run(f"{IMPORT}; head -2 $(which ray) | tail -1", runtime_env=env)

    *installer, origins, ray_script = log.splitlines()
    ray, idna = origins.split()
    assert ray.startswith(str(ray_bin("minimal").parent))
    assert idna.startswith(str(agent.state_dir))
    assert str(agent.state_dir) in ray_script
    used_uv = "use_uv = true" in agent.config
    assert (
        " + tool==1.0" if used_uv else "Successfully installed idna-3.999 tool-1.0"
    ) in installer
    assert list(ray_bin("minimal").parent.glob("lib/*/site-packages/idna/core.py"))


async def test_every_form_of_pip_and_uv_installs(agent, tmp_path):
    name, content = wheel_of("tool", "print('imported')")
    requirements = "\ufeff--no-index\r\n# a comment\r\n-f wheels\r\ntool==1.0\r\n"
    files = {
        f"wheels/{name}": content,
        "r.txt": requirements,
        "wide.txt": requirements[1:].replace("==", " \\\r\n  ==").encode("utf-16"),
    }
    working_dir = await upload(agent, files)
    (tmp_path / "own.txt").write_text(str(write_wheel(tmp_path, "tool", "print('imported')")))
    links = ["--no-index", f"--find-links={HERE}/wheels"]
    forms = [
        {"pip": [f"{HERE}/wheels/{name}"]},
        {"pip": [f"tool @ file://{HERE}/wheels/{name} ; python_version > '3'"]},
        {"pip": requirements.split("\n")},
        {"pip": "r.txt"},
        {"pip": str(tmp_path / "own.txt")},
        {"pip": {"packages": [f"-r {HERE}/wide.txt"], "pip_check": True}},
        {"uv": {"packages": [f"-r {HERE}/r.txt"], "uv_version": f"=={version('uv')}"}},
        {"uv": {"packages": ["tool"], "uv_check": True, "uv_pip_install_options": links}},
    ]
    for form in forms:
        assert await last_line(agent, IMPORT, {"working_dir": working_dir, **form}) == "imported"
    assert (
        await agent.run("echo $VIRTUAL_ENV.", runtime_env={"pip": [], "uv": []})
        == f"{os.environ.get('VIRTUAL_ENV', '')}.\n"
    )


async def test_a_version_of_the_installer_is_installed_and_used(agent, tmp_path):
    announce = "import sys; print('pip 999 got', sys.argv[1])"
    write_wheel(tmp_path, "pip", announce, version="999")
    pip = {"packages": ["tool"], "pip_version": "==999", "pip_install_options": [f"-f{tmp_path}"]}
    assert await last_line(agent, "true", {"pip": pip}) == "pip 999 got install"

    uv = {"packages": ["tool"], "uv_version": "==999"}
    assert "uv==999" in await failure(agent, {"uv": uv})


async def test_the_cache_follows_the_content_of_what_is_installed(agent, tmp_path):
    async def run(requirement, source, code):
        name, content = wheel_of("tool", source)
        files = {"r.txt": "-r more/r.txt", "more/r.txt": requirement, name: content, "a.py": code}
        env = {"working_dir": await upload(agent, files), "pip": [f"-r {HERE}/r.txt"]}
        return await last_line(agent, IMPORT, env), len(await cached(agent, "pip"))

    wheel = f"./{wheel_of('tool')[0]}"
    assert await run(wheel, "print(1)", "") == ("1", 1)
    assert await run(wheel, "print(1)", "edited code") == ("1", 1)
    assert await run(wheel, "print(2)", "") == ("2", 2)
    assert await run(f"{wheel}\nray", "print(2)", "") == ("2", 3)

    for named in (["-f", str(tmp_path), "tool"], [str(tmp_path / wheel)]):
        for number in "34":
            write_wheel(tmp_path, "tool", f"print({number})")
            lines = [" ".join(named[:2]), *named[2:]]
            assert await last_line(agent, IMPORT, {"pip": lines}) == number


async def test_building_the_working_dir_leaves_it_clean_for_the_next_job(agent):
    env = {"working_dir": await upload(agent, project_of("tool")), "pip": [HERE]}

    assert await last_line(agent, IMPORT, env) == "built"
    assert await agent.run("ls", runtime_env=env) == "backend.py\npyproject.toml\n"


async def test_a_wheel_in_py_modules_gets_its_dependencies(agent, tmp_path):
    write_wheel(tmp_path, "helper", "print('helped')")
    name, content = wheel_of("tool", "import helper", requires=["helper", "no; extra == 'more'"])
    env = {
        "py_modules": [await upload(agent, content, name)],
        "env_vars": {"PIP_FIND_LINKS": str(tmp_path)},
    }

    assert await last_line(agent, IMPORT, env) == "helped"


@with_each_installer
async def test_a_failed_install_gives_the_installers_last_lines(agent, server):
    url = f"{server.url.replace('://', '://user:secret@')}/absent-1-py3-none-any.whl?key=secret"

    message = await failure(agent, {"pip": [f"absent @ {url}"]})

    assert "could not be set up. pip install failed" in message
    assert "404" in message
    [job] = await agent.get("/api/jobs/")
    log = await agent.logs(job["submission_id"])
    assert "404" in log
    assert "secret" not in message + log + agent.output
    assert list((agent.state_dir / "cache").iterdir()) == []


async def test_mistakes_in_requirements_are_named(agent, tmp_path):
    broken = write_wheel(tmp_path, "tool", requires=["absent"])
    unchecked = {"packages": [str(broken)], "pip_install_options": ["--no-deps"]}
    working_dir = await upload(agent, {"a.py": ""})
    cases = [
        ({"pip": {**unchecked, "pip_check": True}}, "absent"),
        ({"pip": [str(write_wheel(tmp_path, "ray"))]}, "bring Ray 1.0, and the node has 2.61.0"),
        ({"pip": [f"-r {HERE}/r.txt"]}, "the job has no working_dir"),
        ({"pip": "r.txt", "working_dir": working_dir}, "The working_dir has no file r.txt"),
    ]
    for runtime_env, named in cases:
        assert named in await failure(agent, runtime_env)


async def slow_install(agent, tmp_path):
    """Return a runtime_env whose build waits for the file `go`, and a way to find its processes."""
    wait = f"open('{tmp_path}/builds', 'a').write('x')\n"
    wait += f"    while not os.path.exists('{tmp_path}/go'): time.sleep(0.02)"
    env = {
        "working_dir": await upload(agent, project_of("tool", wait)),
        "pip": [HERE],
        "env_vars": {"INSTALL": str(tmp_path)},
    }
    return env, lambda: processes_with("INSTALL", str(tmp_path))


async def test_twenty_jobs_cause_one_download_and_one_install(agent, server, tmp_path):
    count = f"open('{tmp_path}/builds', 'a').write('x')"
    url = server.add("project.zip", zip_of(project_of("tool", count)))
    env = {"working_dir": url, "pip": [HERE]}

    logs = await asyncio.gather(*(agent.run(IMPORT, runtime_env=env) for _ in range(20)))

    assert [log.splitlines()[-1] for log in logs] == ["built"] * 20
    assert (server.downloads["project.zip"], (tmp_path / "builds").read_text()) == (1, "x")


async def test_an_install_is_shown_live_and_ends_with_its_last_waiter(agent, tmp_path):
    env, installers = await slow_install(agent, tmp_path)

    async def waiting_job():
        id = await agent.submit(IMPORT, runtime_env=env)

        async def shows_the_build():
            return "Preparing metadata" in await agent.logs(id)

        await eventually(shows_the_build)
        return id

    alone = await waiting_job()
    await eventually((tmp_path / "builds").exists)
    await agent.stop(alone)
    await agent.wait_until(alone, "STOPPED")
    assert installers() == []

    first, second = await waiting_job(), await waiting_job()
    await agent.stop(first)
    await agent.wait_until(first, "STOPPED")
    await agent.request("POST", "/remora/v1/cache/prune")
    (tmp_path / "go").touch()
    await agent.wait_until(second, "SUCCEEDED")
    assert (tmp_path / "builds").read_text() == "xx"


async def test_an_install_dies_with_the_agent_and_is_done_afresh(agent, tmp_path):
    env, installers = await slow_install(agent, tmp_path)
    id = await agent.submit(IMPORT, runtime_env=env)
    await eventually((tmp_path / "builds").exists)
    assert installers()

    await agent.kill()
    await eventually(lambda: not installers())
    (tmp_path / "go").touch()
    await agent.start()

    await agent.wait_until(id, "SUCCEEDED")
    assert (await agent.logs(id)).endswith("built\n")
    whole = {entry["path"] for entry in await cached(agent)}
    await eventually(lambda: set(map(str, (agent.state_dir / "cache").iterdir())) == whole)
    await eventually(lambda: not list((agent.state_dir / "trees").glob("helper-*")))


async def test_the_setup_timeout_ends_an_install(agent, tmp_path):
    env, installers = await slow_install(agent, tmp_path)

    message = await failure(agent, {**env, "config": {"setup_timeout_seconds": 1}})

    assert "more than 1 s (config.setup_timeout_seconds)" in message
    assert installers() == []


async def test_conda_is_activated_by_name_or_by_path(agent):
    prefix = conda_environment(agent.directory / ".conda/envs/science", sys.executable)
    show = (
        'python -c \'import os; print(*map(os.getenv, ["STARTED_BY", "FROM_STATE", "ACTIVATED"]))\''
    )

    for conda in ("science", str(prefix)):
        assert await agent.run(show, runtime_env={"conda": conda}) == f"conda state {prefix}\n"
    assert "no conda environment 'absent'" in await failure(agent, {"conda": "absent"})


async def test_activating_changes_only_what_the_scripts_change(agent):
    prefix = conda_environment(agent.directory / "it's $here", sys.executable)
    (prefix / "etc/conda/activate.d/a.sh").write_text("unset GONE; set -- lost; cd /")
    given = {"script": "train.py", "GONE": "still here"}
    show = "import os; print(*map(os.getenv, ['script', 'GONE', 'ACTIVATED']))"

    log = await agent.run(
        shlex.join([sys.executable, "-c", show]),
        runtime_env={"conda": str(prefix), "env_vars": given},
    )

    assert log == f"train.py None {prefix}\n"


async def test_a_command_of_the_base_gets_every_variable_and_argument(start_agent, tmp_path):
    venv.create(tmp_path / "base", symlinks=True)
    [packages] = (tmp_path / "base").glob("lib/*/site-packages")
    (packages / "show.py").write_text(
        "import os, sys, tool\ndef main(): print(os.getenv('a.b'), sys.argv[1:])"
    )
    (packages / "show-1.dist-info").mkdir()
    (packages / "show-1.dist-info/METADATA").write_text("Name: show\nVersion: 1\n")
    (packages / "show-1.dist-info/entry_points.txt").write_text("[console_scripts]\nshow=show:main")
    agent = await start_agent("--ray-python", str(tmp_path / "base/bin/python"))
    env = {"pip": [str(write_wheel(tmp_path, "tool"))]}

    assert await last_line(agent, "env a.b=kept show '' '$x *'", env) == "kept ['', '$x *']"


async def test_py_executable_is_the_jobs_python_if_it_is_an_interpreter(agent):
    show = "python -c 'import sys; print(sys.flags.optimize)'"

    assert await agent.run(show, runtime_env={"py_executable": "python -OO"}) == "2\n"
    assert await agent.run(show, runtime_env={"py_executable": "env false"}) == "0\n"
    assert "no program './absent'" in await failure(agent, {"py_executable": "./absent"})
