"""A RayJob's own cluster, which here is also the check of the oldest Ray."""

import tempfile

import pytest
import yaml

from remora.testing import eventually
from support.drivers import entrypoint
from support.ray import ray_bin, require_isolation

HEAD = {"node-ip-address": "127.0.0.1", "num-cpus": "1", "object-store-memory": "80000000"}
SCRIPT = """
model = Model.options(num_cpus=1).remote()
ray.get(model.ping.remote())
ray.get(train.remote(load.options(num_cpus=1).remote()))
"""


async def test_a_job_on_a_private_cluster_of_an_old_ray(
    start_agent, inspections_of, hasty, program, request
):
    require_isolation()
    # Short, because Ray's socket paths must fit in 107 bytes.
    temp_dir = tempfile.TemporaryDirectory(prefix="rj", dir="/tmp", ignore_cleanup_errors=True)
    request.addfinalizer(temp_dir.cleanup)
    python, config = ray_bin("old-minimal") / "python", f'[rayjob]\ntemp_dir = "{temp_dir.name}"'
    agent = await start_agent("--ray-python", str(python), config=config, env=hasty)
    cluster = {"headGroupSpec": {"rayStartParams": HEAD}}
    spec = {"entrypoint": entrypoint(program(SCRIPT)), "jobId": "own", "rayClusterSpec": cluster}
    manifest = {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": {"name": "a"},
        "spec": spec,
    }
    await agent.request("POST", "/remora/v1/rayjobs", data=yaml.safe_dump(manifest))
    await eventually(lambda: agent.get("/api/jobs/"), 200)

    found = await inspections_of(agent).saying("own", "held by the idle actor")

    assert found["conclusion"] == (
        "The task 'load' waits for 1 CPU, held by the idle actor 'Model', "
        "and that holds up 'train'."
    )

    async def all_stacks():
        found = await agent.get("/remora/v1/jobs/own/stacks")
        return not found["missing"] and found["stacks"]

    stacks = await eventually(all_stacks)
    assert [stack["process"]["role"] for stack in stacks] == ["driver", "worker"]
    if all("may not trace" in str(stack["error"]) for stack in stacks):
        pytest.skip("tracing needs kernel.yama.ptrace_scope=0 or CAP_SYS_PTRACE")
    assert [stack["error"] for stack in stacks] == [None, None]
