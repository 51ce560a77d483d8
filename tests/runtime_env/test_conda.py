"""`conda` as a description, built by micromamba from a channel on disk."""

import asyncio
import json
import os
import shutil

import pytest

from support.packages import cached, failure, project_of, upload, wheel_of, write_wheel
from support.ray import Ray, ray_bin
from support.wheels import editable_from_git

CHANNEL = (ray_bin("minimal").parents[1] / "conda-channel").as_uri()
DRIVER = """python - <<'END'
import json, os, sys, ray

def look():
    import tool
    return [sys.prefix, ray.__file__, os.environ.get("COLOUR")]

ray.init({arguments})
task = ray.remote(num_cpus=0, resources={{{node!r}: 1}})(look)
print("\\nSEEN", json.dumps([{first}, ray.get(task.remote())]))
END"""


def seen(log):
    return json.loads(log.partition("\nSEEN ")[2].splitlines()[0])


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """The tests share one package cache, because unpacking Python takes seconds."""
    assert shutil.which("micromamba"), "micromamba is missing"
    root = tmp_path_factory.mktemp("mamba")
    inherited = dict.fromkeys(name for name in os.environ if name.startswith(("CONDA", "MAMBA")))
    own = {"MAMBA_ROOT_PREFIX": str(root), "MAMBA_EXE": shutil.which("micromamba")}
    return inherited | own | {"MAMBA_COMPILE_PYC": "false"}


@pytest.fixture
async def agent(start_agent, variables):
    return await start_agent("--ray-python", str(ray_bin("minimal") / "python"), env=variables)


async def test_a_description_is_built_once_and_leaves_the_nodes_packages_alone(agent, tmp_path):
    write_wheel(tmp_path / "wheels", "tool", requires=["ray", "idna>=3.999"])
    write_wheel(tmp_path / "wheels", "idna", version="3.999")
    write_wheel(tmp_path / "later", "filelock", version="999")
    pip = [f"-f {tmp_path}/wheels", "tool", editable_from_git(tmp_path, "mine")]
    conda = {"channels": [CHANNEL], "dependencies": ["python>=3", "zstd", {"pip": pip}]}
    (tmp_path / "env.yaml").write_text(json.dumps({**conda, "name": "mine", "platforms": []}))
    show = "which python zstd ray; python -c 'import idna, tool; print(idna.__file__)'"

    logs = await asyncio.gather(
        *(agent.run(show, runtime_env={"conda": c}) for c in (conda, str(tmp_path / "env.yaml")))
    )

    [entry] = await cached(agent, "conda")
    for log in logs:
        assert [line.startswith(entry["path"]) for line in log.splitlines()[-4:]] == [True] * 4
    assert await agent.run("python -m mine", runtime_env={"conda": conda}) == "from git\n"
    assert "has keys that conda ignores: platforms." in logs[1]
    upgrade = f"pip install --upgrade -f {tmp_path}/later filelock"
    log = await agent.run(upgrade, runtime_env={"conda": conda})
    assert "Successfully installed filelock-999" in log
    assert "Transaction" not in log
    for name in ("idna", "filelock"):
        assert list(ray_bin("minimal").parent.glob(f"lib/*/site-packages/{name}/__init__.py"))
    assert "has no conda environment 'env'" in await failure(agent, {"conda": "env"})


async def test_pip_builds_with_the_environment_active(agent):
    check = "import os, shutil; assert shutil.which('zstd').startswith(os.environ['CONDA_PREFIX'])"
    conda = {"channels": [CHANNEL], "dependencies": ["zstd", {"pip": ["."]}]}
    env = {
        "working_dir": await upload(agent, project_of("mine", check)),
        "conda": conda | {"variables": {"KEY": "secret"}},
    }

    log = await agent.run("python -m mine", runtime_env=env)

    assert log.endswith("built\n")
    assert "secret" not in (await agent.request("GET", "/remora/v1/jobs")).text


async def test_descriptions_that_differ_only_in_variables_are_built_apart(agent, tmp_path):
    record = f"print(os.environ['COLOUR'], file=open({str(tmp_path / 'builds')!r}, 'a'))"
    working_dir = await upload(agent, project_of("mine", record))
    conda = {"channels": [CHANNEL], "dependencies": [{"pip": ["."]}]}

    for colour in ("red", "blue", "red"):
        env = {"working_dir": working_dir, "conda": conda | {"variables": {"COLOUR": colour}}}
        await agent.run("true", runtime_env=env)

    assert set((tmp_path / "builds").read_text().split()) == {"red", "blue"}
    assert len(await cached(agent, "conda")) == 2


async def test_what_cannot_be_built_is_named(agent):
    files = {"tabs.yml": "dependencies:\n\t- secret", "list.yml": "- numpy"}
    here = {"working_dir": await upload(agent, files)}
    nothing = {"PATH": "/nowhere", "MAMBA_EXE": ""}
    cases = [
        ({"conda": {"channels": [CHANNEL], "dependencies": ["absent"]}}, "absent"),
        ({"conda": {"channels": [CHANNEL], "dependencies": ["python=3.8"]}}, "with python=3.11 "),
        ({"conda": {"dependencies": []}, "env_vars": nothing}, "has no conda, mamba or micromamba"),
        ({"conda": "env.yml"}, "the job has no working_dir"),
        ({"conda": "env.yml", **here}, "The file env.yml is missing"),
        ({"conda": "tabs.yml", **here}, "tabs.yml is not YAML in UTF-8 or UTF-16; see line 2."),
        ({"conda": "list.yml", **here}, "The file list.yml"),
    ]
    for runtime_env, named in cases:
        message = await failure(agent, runtime_env)
        assert named in message
        assert "secret" not in message
    assert await cached(agent, "conda") == []


class TestOnRay:
    """One cluster serves both, to save a start: plain Ray, with virtualenv and pip beside it."""

    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls):
        offline = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}
        with Ray("minimal-virtualenv", env=offline) as ray:
            ray.start_head('--resources={"head": 1}', "--num-cpus=0")
            ray.add_node("second", '--resources={"second": 1}', "--num-cpus=0")
            yield ray

    async def test_the_driver_and_another_nodes_task_run_in_it(
        self, cluster, start_agent, variables
    ):
        agents = [
            await cluster.start_agent(start_agent, node=node, env=variables)
            for node in ("head", "second")
        ]
        name, wheel = wheel_of("tool", requires=["ray"])
        description = (
            f"name: mine\nchannels:\n  - {CHANNEL}\ndependencies:\n  - pip\n  - pip:\n"
            "    - -r r.txt  # the rest\nvariables:\n  COLOUR: blue\n"
        )
        files = {name: wheel, "r.txt": f"./{name}", "environment.yml": description}
        env = {"working_dir": await upload(agents[0], files), "conda": "environment.yml"}
        entrypoint = DRIVER.format(arguments="", node="second", first="look()")

        log = await agents[0].run(entrypoint, runtime_env=env)

        for agent, (prefix, ray, colour) in zip(agents, seen(log), strict=True):
            [entry] = await cached(agent, "conda")
            assert (prefix, colour) == (f"{entry['path']}/env", "blue")
            assert ray.startswith(str(cluster.python.parents[1]))

    async def test_a_drivers_and_a_tasks_own_pip_need_only_virtualenv_and_pip(
        self, cluster, start_agent, tmp_path
    ):
        agent = await cluster.start_agent(start_agent)
        # Two nodes on one machine would install into the same directory at once.
        own = {"pip": [str(write_wheel(tmp_path, "tool"))], "config": {"eager_install": False}}
        in_task = f"ray.get(task.options(runtime_env={own}).remote())"
        by_task = DRIVER.format(arguments="", node="head", first=in_task)
        by_task = by_task.replace("ray.get(task.remote())", "")
        by_driver = DRIVER.format(arguments=f"runtime_env={own}", node="head", first="None")

        for entrypoint in (by_task, by_driver):
            prefix, *_ = seen(await agent.run(entrypoint))[-1]
            assert "/runtime_resources/pip/" in prefix
