"""Runtime environments inside remote tasks, on clusters of plain `pip install ray`."""

import json
import random
import textwrap

import pytest

from remora.testing import eventually
from support.drivers import NODES, driver, entrypoint, seen
from support.packages import (
    cached,
    conda_environment,
    tar_of,
    upload,
    wheel_of,
    write_wheel,
    zip_of,
)
from support.plugins import write_plugins
from support.processes import until_exists
from support.ray import TOKEN, Ray, ray_bin, run_in

SUBMIT_ELSEWHERE = """
    @table.post("/on/{address}")
    async def submit(agent, request):
        body, address = await read_body(request, JobRequest), request.match_info["address"]
        return (await agent.require(Jobs).submit(body, ray_address=address)).id
"""


async def check_a_project_sent_by_rays_client(agent, client, directory, nodes):
    look = """
        import helper, library
        return [helper.NAME, library.NAME, open("data.txt").read(), os.environ["A"]]
    """
    files = {
        "project/main.py": driver(look, nodes),
        "project/helper.py": "NAME = 'helper'",
        "project/data.txt": "data",
        "library/__init__.py": "NAME = 'library'",
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    env = json.dumps({"py_modules": ["library"], "env_vars": {"A": "a${UNSET}"}})
    flags = [f"--address={agent.url}", "--working-dir=project", f"--runtime-env-json={env}"]
    headers = {"RAY_JOB_HEADERS": json.dumps(agent.auth)}

    result = await run_in(
        client,
        "ray",
        "job",
        "submit",
        *flags,
        "--submission-id",
        client,
        "--",
        "python",
        "main.py",
        cwd=directory,
        env=headers,
    )

    assert result.returncode == 0, result.stdout + result.stderr
    assert seen(result.stdout) == [["helper", "library", "data", "a"]] * (len(nodes) + 1)
    job = await agent.job(client)
    assert len(job["job_id"]) == 8
    assert job["driver_info"]["id"] == job["job_id"]
    assert job["driver_info"]["pid"].isdigit()


class TestTwoNodes:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls):
        with Ray("minimal") as ray:
            ray.start_head('--resources={"head": 1}', "--num-cpus=0")
            ray.add_node("second", '--resources={"second": 1}', "--num-cpus=0")
            yield ray

    @pytest.fixture
    async def agents(self, cluster, start_agent):
        return [await cluster.start_agent(start_agent, node=node) for node in NODES]

    async def test_tasks_import_the_jobs_modules_and_read_its_files(self, agents, tmp_path):
        await check_a_project_sent_by_rays_client(agents[0], "full", tmp_path, NODES)

    async def test_every_kind_of_package_reaches_tasks(self, agents, server, tmp_path):
        project = tar_of(
            {"top/é.txt": "text", "top/run": ""},
            executable=["top/run"],
            links={"top/link": "é.txt"},
        )
        (tmp_path / "b.zip").write_bytes(zip_of({"top/b.py": ""}))
        (tmp_path / "in-place").mkdir()
        (tmp_path / "in-place/c.py").touch()
        (tmp_path / "python").write_text('#!/bin/sh\nSTARTED_BY=mine exec python "$@"')
        (tmp_path / "python").chmod(0o755)
        write_wheel(tmp_path, "needed")
        name, wheel = wheel_of("d", "import needed", requires=["needed", "ray"])
        hook = {"hook.py": "import os\ndef run(): os.environ['HOOKED'] = 'yes'"}
        env = {
            "working_dir": server.add("project.tar.gz", project),
            "py_modules": [
                await upload(agents[0], tar_of({"a.py": "", **hook}, "xz"), "a.tar.xz"),
                f"file://{tmp_path}/b.zip",
                f"local://{tmp_path}/in-place",
                server.add(name, wheel),
            ],
            "env_vars": {"PIP_FIND_LINKS": str(tmp_path)},
            "py_executable": str(tmp_path / "python"),
            "worker_process_setup_hook": "hook.run",
            "config": {"setup_timeout_seconds": 200},
        }
        look = """
            import a, b, c, d
            variables = map(os.getenv, ["STARTED_BY", "HOOKED"])
            return [open("link").read(), os.access("run", os.X_OK), *variables]
        """

        log = await agents[0].run(entrypoint(driver(look)), runtime_env=env)

        assert seen(log) == [["text", True, "mine", hooked] for hooked in (None, "yes", "yes")]
        assert set(server.downloads.values()) == {1}

    @pytest.mark.parametrize("field", ["pip", "uv"])
    async def test_each_nodes_agent_builds_the_environment(self, agents, field, tmp_path):
        name, wheel = wheel_of("tool", requires=["ray"])
        env = {
            "working_dir": await upload(agents[0], {name: wheel, "r.txt": f"./{name}"}),
            field: ["-r ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/r.txt"],
            "env_vars": {"A": "job"},
            "py_executable": "python -O" if field == "uv" else None,
        }
        look = "import tool\nreturn [tool.__file__, *map(os.getenv, 'AB'), sys.flags.optimize]"
        script = driver(look, arguments="runtime_env={'env_vars': {'B': 'driver'}}")
        script += f"sys.stdout.flush(); os.system({until_exists(tmp_path / 'go')!r})"
        id = await agents[0].submit(entrypoint(script), runtime_env=env)

        async def printed():
            assert (await agents[0].job(id))["status"] != "FAILED", await agents[0].logs(id)
            return "SEEN" in await agents[0].logs(id)

        await eventually(printed, 120)
        in_driver, *in_tasks = seen(await agents[0].logs(id))
        for agent, (path, *rest) in zip(agents, in_tasks, strict=True):
            assert path.startswith(str(agent.state_dir))
            assert rest == ["job", "driver", field == "uv"]
        assert in_driver[0] == in_tasks[0][0]

        (tmp_path / "go").touch()
        await agents[0].wait_until(id, "SUCCEEDED")

        async def unused():
            return [entry["in_use"] for entry in await cached(agents[1], field)] == [False]

        await eventually(unused)

    async def test_a_workers_environment_outlasts_a_restart_and_a_prune(self, agents, tmp_path):
        wait = f"open('{tmp_path}/began', 'w'); os.system({until_exists(tmp_path / 'go')!r})"
        look = f"if ray.get_runtime_context().worker.mode == ray.WORKER_MODE: {wait}\nimport tool"
        env = {"pip": [str(write_wheel(tmp_path, "tool"))]}
        id = await agents[0].submit(entrypoint(driver(look, ["second"])), runtime_env=env)
        await eventually((tmp_path / "began").exists, 120)

        await agents[1].kill()
        await agents[1].start()
        assert (await agents[1].request("POST", "/remora/v1/cache/prune")).json()["removed"] == []

        (tmp_path / "go").touch()
        await agents[0].wait_until(id, "SUCCEEDED")

    async def test_conda_reaches_tasks_and_a_node_without_it_fails_them(self, agents, cluster):
        prefixes = [agent.directory / ".conda/envs/science" for agent in agents]
        conda_environment(prefixes[0], cluster.python)
        command = entrypoint(driver("return [os.getenv('STARTED_BY'), os.getenv('ACTIVATED')]"))

        id = await agents[0].submit(command, runtime_env={"conda": "science"})
        await agents[0].wait_until(id, "FAILED", timeout=120)
        assert "node second has no conda environment 'science'" in await agents[0].logs(id)

        conda_environment(prefixes[1], cluster.python)
        log = await agents[0].run(command, runtime_env={"conda": "science"})
        assert seen(log) == [["conda", str(prefix)] for prefix in (prefixes[0], *prefixes)]

    async def test_a_drivers_own_runtime_env_is_merged_as_in_ray(self, agents, tmp_path):
        (tmp_path / "own").mkdir()
        (tmp_path / "own/data.txt").write_text("the driver's")
        look = "import tool\nreturn open('data.txt').read() if os.path.exists('data.txt') else None"
        script = textwrap.dedent("""
            import ray
            try:
                ray.init(runtime_env={"pip": ["another"]})
            except ValueError as error:
                print("REFUSED", "because of a conflict" in str(error))
        """) + driver(look, ["second"], f"runtime_env={{'working_dir': '{tmp_path}/own'}}")
        env = {"pip": [str(write_wheel(tmp_path, "tool"))]}

        log = await agents[0].run(entrypoint(script), runtime_env=env)

        assert "REFUSED True" in log
        assert seen(log) == [None, "the driver's"]

    async def test_a_large_package_goes_through_the_gcs_to_another_agent(self, agents):
        env = {"working_dir": await upload(agents[0], {"large": random.randbytes(2_000_000)})}
        assert await agents[1].run("wc -c <large", runtime_env=env) == "2000000\n"

    async def test_a_cluster_that_is_not_the_store_gets_everything(
        self, cluster, start_agent, tmp_path
    ):
        plugins = write_plugins(tmp_path, elsewhere=SUBMIT_ELSEWHERE)
        agent = await start_agent("--ray-python", str(cluster.python), token=TOKEN, plugins=plugins)
        name, wheel = wheel_of("tool")
        env = {
            "working_dir": await upload(agent, {name: wheel, "data": "text"}),
            "pip": [f"./{name}"],
        }
        script = driver("import tool\nreturn open('data').read()", ["head"])
        body = {"entrypoint": entrypoint(script), "runtime_env": env}

        id = (await agent.request("POST", f"/on/{cluster.address}", json=body)).json()

        await agent.wait_until(id, "SUCCEEDED", timeout=120)
        assert seen(await agent.logs(id)) == ["text", "text"]


class TestRay29:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls):
        with Ray("old-minimal") as ray:
            ray.start_head("--num-cpus=0")
            yield ray

    async def test_tasks_import_the_jobs_modules_and_read_its_files(
        self, cluster, start_agent, tmp_path
    ):
        agent = await cluster.start_agent(start_agent)
        await check_a_project_sent_by_rays_client(agent, "old-full", tmp_path, [None])

    async def test_packages_that_this_ray_cannot_read_are_rewritten(
        self, cluster, start_agent, tmp_path
    ):
        agent = await cluster.start_agent(start_agent)
        (tmp_path / "in-place").mkdir()
        (tmp_path / "in-place/a.py").touch()
        name, wheel = wheel_of("b")
        env = {
            "working_dir": await upload(agent, tar_of({"data": "text"}), "project.tar.gz"),
            "py_modules": [f"local://{tmp_path}/in-place", await upload(agent, wheel, name)],
        }
        script = driver("import a, b\nreturn open('data').read()", [None])

        assert seen(await agent.run(entrypoint(script), runtime_env=env)) == ["text", "text"]

    async def test_pip_serves_the_driver_and_says_what_tasks_need(
        self, cluster, start_agent, tmp_path
    ):
        agent = await cluster.start_agent(start_agent)
        env = {"pip": [str(write_wheel(tmp_path, "tool", "print('imported')"))]}

        log = await agent.run("python -c 'import tool'", runtime_env=env)

        assert "install Ray 2.47 or newer on every node, or else virtualenv and pip" in log
        assert log.endswith("imported\n")


async def test_a_ray_that_the_job_starts_itself_inherits_the_environment(start_agent, tmp_path):
    python = str(ray_bin("minimal") / "python")
    with Ray() as unused:
        variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": str(unused.temp_dir)}
        agent = await start_agent("--ray-python", python, token=TOKEN, env=variables)
        env = {
            "working_dir": await upload(agent, {"a.py": "", "data": "text"}),
            "py_modules": [await upload(agent, {"b.py": ""})],
            "pip": [str(write_wheel(tmp_path, "tool"))],
            "env_vars": {"A": "x${A}", "PYTHONPATH": "/nowhere"},
        }
        look = "import a, b, tool\nreturn [open('data').read(), os.environ['A']]"
        arguments = "num_cpus=1, object_store_memory=80_000_000, _node_ip_address='127.0.0.1'"

        log = await agent.run(entrypoint(driver(look, [None], arguments)), runtime_env=env)

    assert seen(log) == [["text", "x"]] * 2
