"""A job's tasks share its directory, and nothing that starts them gets in the way."""

import subprocess
import textwrap

import pytest

from remora.testing import eventually
from support.drivers import NODES, driver, entrypoint, seen
from support.jobs import directory_of, files_of, no_directory_is_left, wait_for_output
from support.packages import upload, write_wheel
from support.ray import Ray
from support.reservations import in_driver

EXCHANGE = """
import os, ray

@ray.remote(num_cpus=0, resources={resources})
def task():
    open("result.txt", "w").write("from the task")
    return sorted(name for name in os.listdir() if name.endswith(".txt"))

print("SAW", ray.get(task.remote()), open("result.txt").read())
"""
DETACHED = """
from pathlib import Path
import ray

@ray.remote(num_cpus=0)
class Model:
    def read(self):
        return (Path(__file__).parent / "model.txt").read_text()

ray.init(namespace="models")
for node in ("head", "second"):
    model = Model.options(name=node, lifetime="detached", resources={node: 0.1}).remote()
    ray.get(model.read.remote())
"""
ASK_THE_MODELS = """
import ray
ray.init(namespace="models", log_to_driver=False)
for model in map(ray.get_actor, ("head", "second")):
    print(ray.get(model.read.remote()))
    ray.kill(model)
"""
TRAIN = """
import pathlib, signal, sys, ray

@ray.remote(num_cpus=0, resources={"head": 0.1})
def save(step):
    pathlib.Path("checkpoints").mkdir(exist_ok=True)
    pathlib.Path(f"checkpoints/{step}").write_text(f"weights {step}")

def save_and_leave(*_):
    ray.get(save.remote("last"))
    sys.exit()

ray.init()
if not pathlib.Path("checkpoints/first").exists():
    ray.get(save.remote("first"))
    sys.exit("The first attempt fails.")
signal.signal(signal.SIGINT, save_and_leave)
print("resumed from", pathlib.Path("checkpoints/first").read_text())
signal.pause()
"""
# Stands for nsys and rocprof-sys-python, which Ray also tries out before it starts a worker.
PROFILER = """#!/bin/bash
while [[ $# != 0 && $1 != */default_worker.py ]]; do shift; done
[[ $# = 0 ]] || PROFILED=yes exec python "$@"
"""


async def check_that_files_go_both_ways(agent, resources):
    script = EXCHANGE.format(resources=resources)
    package = {"working_dir": await upload(agent, {"main.py": script})}
    # The second job with a package must not see the first one's result.
    jobs = [(entrypoint(script), None), *[("python main.py", package)] * 2]
    for number, (command, env) in enumerate(jobs):
        log = await agent.run(f"touch prepared{number}.txt && {command}", runtime_env=env)
        assert f"SAW ['prepared{number}.txt', 'result.txt'] from the task" in log


class TestTwoNodes:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls, tmp_path_factory):
        tools = tmp_path_factory.mktemp("profilers")
        for name in ("nsys", "rocprof-sys-python"):
            (tools / name).write_text(PROFILER)
            (tools / name).chmod(0o755)
        if subprocess.run(["unshare", "--mount", "true"]).returncode:
            pytest.skip("mount namespaces are not allowed here")
        with Ray("minimal", tools=tools) as ray:
            ray.start_head('--resources={"head": 1}', "--num-cpus=0")
            second = ['--resources={"second": 1}', "--num-cpus=0"]
            ray.add_node("second", *second, prefix=["unshare", "--mount"])
            yield ray

    @pytest.fixture
    async def agents(self, cluster, start_agent):
        """As on another machine, the second node does not see the files of the head's jobs."""
        config = "[jobs]\nfirst_retry_delay = 0.01"
        both = [await cluster.start_agent(start_agent, node=n, config=config) for n in NODES]
        on_second = ["nsenter", "--mount", f"--target={cluster.nodes[1].pid}"]
        hide = ["mount", "-t", "tmpfs", "none", both[0].state_dir / "work"]
        subprocess.run([*on_second, *hide], check=True)
        return both

    async def test_a_task_and_its_driver_see_each_others_files(self, agents):
        await check_that_files_go_both_ways(agents[0], {"head": 0.1})

    async def test_another_node_has_the_package_and_a_tasks_own_package_wins(self, agents):
        own = await upload(agents[0], {"own": ""})
        look = "return [name for name in sorted(os.listdir()) if name[0] != '_']"
        script = driver(look) + textwrap.dedent(f"""
            options = dict(resources={{"head": 1}}, runtime_env={{"working_dir": "{own}"}})
            print("OWN", ray.get(remote.options(**options).remote()))
        """)
        env = {"working_dir": await upload(agents[0], {"sent": ""})}

        log = await agents[0].run(f"touch made && {entrypoint(script)}", runtime_env=env)

        assert seen(log) == [["made", "sent"], ["made", "sent"], ["sent"]]
        assert "OWN ['own']" in log

    async def test_a_detached_actor_reads_its_files_after_the_job_has_gone(self, agents, cluster):
        head = agents[0]
        env = {"working_dir": await upload(head, {"main.py": DETACHED, "model.txt": "weights"})}
        await head.run("python main.py", runtime_env=env, submission_id="deploy")
        await head.run("touch unused", submission_id="other")
        unused = await directory_of(head, "other")
        for id in ("deploy", "other"):
            await head.request("DELETE", f"/api/jobs/{id}")
        await eventually(lambda: not unused.exists())

        assert await in_driver(cluster, ASK_THE_MODELS) == "weights\nweights\n"

        await no_directory_is_left(head)

    async def test_a_project_resumes_saves_at_a_stop_and_is_downloaded(self, agents, tmp_path):
        head, second = agents
        variables = {"RAY_JOB_STOP_SIGNAL": "SIGINT", "RAY_JOB_STOP_WAIT_TIME_S": "100"}
        env = {"working_dir": await upload(head, {"train.py": TRAIN}), "env_vars": variables}
        retry = {"remora/backoff-limit": "1"}
        id = await head.submit("python train.py", runtime_env=env, metadata=retry)
        await wait_for_output(head, id, "resumed from weights first")
        assert "checkpoints/first" in await files_of(second, id)

        await second.stop(id)
        await second.wait_until(id, "STOPPED")
        done = await second.cli("job", "download", id, "checkpoints", "--to", str(tmp_path / "out"))

        assert done.returncode == 0, done.stderr
        saved = {path.name: path.read_text() for path in tmp_path.glob("out/checkpoints/*")}
        assert saved == {"first": "weights first", "last": "weights last"}

    async def test_jobs_can_run_where_ray_was_started(self, cluster, start_agent):
        agent = await cluster.start_agent(start_agent, "--job-directory", "ray")
        (cluster.directory / "train.py").write_text(driver("return os.getcwd()"))

        log = await agent.run("python3 train.py", runtime_env={"env_vars": {"A": "1"}})

        assert seen(log) == [str(cluster.directory)] * 3

    @pytest.mark.parametrize("profiler", ["nsight", "rocprof_sys"])
    async def test_profiled_tasks_get_the_jobs_packages(self, agents, profiler, tmp_path):
        env = {"pip": [str(write_wheel(tmp_path, "tool"))], f"_{profiler}": "default"}
        look = "import tool\nreturn os.getenv('PROFILED')"

        log = await agents[0].run(entrypoint(driver(look)), runtime_env=env)

        assert seen(log) == [None, "yes", "yes"]

    async def test_the_launcher_changes_no_variable_and_no_argument(self, agents, tmp_path):
        given = {"word": "mine", "EMPTY": "", "Q": "'\"\\ *\n"}
        env = {
            "pip": [str(write_wheel(tmp_path, "tool"))],
            "env_vars": given,
            "py_executable": "python -X 'note=a  *'",
        }
        look = f"""
            import tool
            ours = [name for name in os.environ if "LAUNCHER" in name or "BASH_FUNC" in name]
            return [{{name: os.getenv(name) for name in {list(given)}}}, sys._xoptions, ours]
        """

        log = await agents[0].run(entrypoint(driver(look)), runtime_env=env)

        assert seen(log) == [[given, {"note": "a  *"}, []]] * 3


async def test_on_ray_29_too_a_task_and_its_driver_see_each_others_files(start_agent):
    with Ray("old-minimal") as ray:
        ray.start_head("--num-cpus=0")
        await check_that_files_go_both_ways(await ray.start_agent(start_agent), {})
