"""An entrypoint and its tasks get the variables that Ray's own agent gives them."""

import json
import re

import pytest

from support.drivers import driver, entrypoint, seen
from support.packages import zip_of
from support.processes import free_port
from support.ray import Ray, ray_variables, run_in

LOOK = "return dict(os.environ)"
# docs/differences-from-ray.md gives the reasons. The agent has a home and a `_` of its own.
IN_TASK = "PWD|PYTHONPATH|RAY_JOB_ID"
IN_ENTRYPOINT = (
    "HOME|_|PWD|OLDPWD|PATH|PYTHONPATH|RAY_AUTH_MODE|RAY_JOB_CONFIG_JSON_ENV_VAR|REMORA_.*"
    "|RAY_EXPERIMENTAL_NOSET_.*|RAY_LD_PRELOAD_ON_WORKERS|RAY_worker_niceness|SPT_NOENV"
)


class TestWithoutAuth:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls):
        with Ray("minimal", env={"RAY_AUTH_MODE": "disabled"}) as ray:
            ray.start_head("--num-cpus=4", "--num-gpus=2")
            yield ray

    @pytest.fixture
    async def agent(self, cluster, start_agent, monkeypatch):
        no_token = {"RAY_AUTH_TOKEN": None, "RAY_AUTH_MODE": None}
        agent = await cluster.start_agent(start_agent, "--no-auth", env=no_token)
        monkeypatch.setattr(type(agent), "auth", {})
        return agent

    async def test_a_driver_joins_its_own_cluster_whatever_its_variables_say(self, agent, cluster):
        env = {"env_vars": {"RAY_ADDRESS": "127.0.0.1:1"}}

        log = await agent.run(entrypoint(driver(LOOK, [None])), runtime_env=env)

        in_driver, in_task = seen(log)
        assert in_driver["RAY_ADDRESS"] == cluster.address
        assert in_driver["RAY_AUTH_MODE"] == in_task["RAY_AUTH_MODE"] == "disabled"

    async def test_an_agent_with_a_token_of_its_own_serves_it_too(self, cluster, start_agent):
        agent = await cluster.start_agent(start_agent, env={"RAY_AUTH_MODE": "token"})
        script = driver("return os.getenv('RAY_AUTH_MODE')", [None])

        assert seen(await agent.run(entrypoint(script), entrypoint_num_cpus=1)) == ["disabled"] * 2

    async def test_threads_follow_the_reserved_cpus(self, agent):
        show, own = "echo $OMP_NUM_THREADS", {"env_vars": {"OMP_NUM_THREADS": "7"}}

        assert await agent.run(show) == "1\n"
        assert await agent.run(show, entrypoint_num_cpus=0.5) == "1\n"
        assert await agent.run(show, entrypoint_num_cpus=2.9) == "2\n"
        assert await agent.run(show, entrypoint_num_cpus=1, runtime_env=own) == "7\n"

    async def test_a_reservation_takes_its_share_of_the_listed_gpus(self, agent):
        show, env = "echo $CUDA_VISIBLE_DEVICES", {"env_vars": {"CUDA_VISIBLE_DEVICES": "4,6"}}

        assert await agent.run(show, runtime_env=env) == "4,6\n"
        assert await agent.run(show, runtime_env=env, entrypoint_num_gpus=1) in ("4\n", "6\n")
        assert await agent.run(show, runtime_env=env, entrypoint_num_gpus=2) == "4,6\n"
        short = {"env_vars": {"CUDA_VISIBLE_DEVICES": "4"}}
        assert await agent.run(show, runtime_env=short, entrypoint_num_gpus=2) == "4\n"


async def test_whole_environments_differ_from_rays_only_as_documented(start_agent, tmp_path):
    (tmp_path / "project.zip").write_bytes(zip_of({"top/main.py": driver(LOOK, [None])}))
    env = {"working_dir": f"file://{tmp_path}/project.zip", "env_vars": {"A": "a b", "EMPTY": ""}}
    port = free_port()
    with Ray("full") as ray:
        ray.start_head(f"--dashboard-port={port}")
        agent = await ray.start_agent(start_agent, env=ray_variables("full", HOME=str(tmp_path)))
        flags = [f"--address=http://127.0.0.1:{port}", f"--runtime-env-json={json.dumps(env)}"]
        done = await run_in("full", "ray", "job", "submit", *flags, "--", "python", "main.py")
        theirs = seen(done.stdout)
        ours = seen(await agent.run("python main.py", runtime_env=env))

    for side, expected in enumerate([IN_ENTRYPOINT, IN_TASK]):
        differing = {name for name, _ in theirs[side].items() ^ ours[side].items()}
        assert {name for name in differing if not re.fullmatch(expected, name)} == set()
        assert ours[side]["PYTHONPATH"] == ours[side]["PWD"] == ours[0]["PWD"]
