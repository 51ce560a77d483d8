import asyncio
import contextlib
import json
import subprocess
from pathlib import Path

import pytest

from remora.testing import eventually
from support.ray import ray_bin, ray_variables, run_in

WORKLOAD = """
import sys, ray
from ray.util.placement_group import placement_group

ray.init(namespace="shop")

@ray.remote(num_cpus=0)
class Clerk:
    def speak(self):
        print("said aloud", flush=True)
        print("said aside", file=sys.stderr, flush=True)

options = {"lifetime": "detached", "runtime_env": {"env_vars": {"KEY": "hush"}}}
clerk = Clerk.options(name="clerk", resources={"desk": 0.1}, **options).remote()
ray.get(clerk.speak.remote())
assert placement_group([{"CPU": 1}], name="counter", lifetime="detached").wait(120)
"""


class RayCli:
    """The `ray` command of one environment, which is told nothing but the GCS address."""

    def __init__(self, environment, ray):
        self.environment = environment
        self.env = {"RAY_ADDRESS": ray.address}

    async def run(self, *arguments):
        return await run_in(self.environment, "ray", *arguments, env=self.env)

    async def text(self, *arguments):
        done = await self.run(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    async def rows(self, *arguments):
        return json.loads(await self.text("list", *arguments, "--format=json"))

    @contextlib.asynccontextmanager
    async def following(self, *arguments):
        process = await asyncio.create_subprocess_exec(
            *(ray_bin(self.environment) / "ray", "logs", *arguments, "--follow", "--tail=-1"),
            env=ray_variables(self.environment, **self.env),
            stdout=subprocess.PIPE,
        )
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


@pytest.fixture(scope="session")
def ray_cli():
    return RayCli


@pytest.fixture(scope="session")
def open_shop():
    """Leaves an actor on the node that has a "desk", and a placement group."""

    def run(ray):
        env = ray_variables(ray.environment, RAY_ADDRESS=ray.address)
        subprocess.run([ray.python, "-c", WORKLOAD], env=env, check=True, timeout=200)

    return run


@pytest.fixture(scope="session")
def run_workload():
    """Keeps `workload.py` running on a cluster, from when all of its work is in place."""

    @contextlib.contextmanager
    def run(ray):
        with subprocess.Popen(
            [ray.python, Path(__file__).with_name("workload.py")],
            env=ray_variables(ray.environment, RAY_ADDRESS=ray.address, **ray.env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as driver:
            try:
                assert b"open\n" in iter(driver.stdout.readline, b"")
                yield
            finally:
                driver.kill()

    return run


@pytest.fixture
def published():
    """Waits until an agent has put its address in the GCS that many times."""
    return lambda agent, times=1: eventually(
        lambda: agent.output.count("now find this agent") == times
    )
