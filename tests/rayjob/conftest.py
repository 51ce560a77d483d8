import shutil
import tempfile
from pathlib import Path

import psutil
import pytest
import yaml

from remora.testing import eventually
from support.ray import ray_bin, require_isolation

ROOT = "/remora/v1/rayjobs"
SMALL_HEAD = {"node-ip-address": "127.0.0.1", "num-cpus": "1", "object-store-memory": "80000000"}


class RayJobs:
    """An agent's RayJobs."""

    def __init__(self, agent, temp_dir=None):
        self.agent = agent
        self.temp_dir = temp_dir

    @staticmethod
    def manifest(name, entrypoint, head=None, **spec):
        """With `head`, its `rayStartParams`, the RayJob has a private cluster."""
        if head is None:
            spec["clusterSelector"] = {"ray.io/cluster": "home"}
        else:
            spec["rayClusterSpec"] = {"headGroupSpec": {"rayStartParams": SMALL_HEAD | head}}
        document = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": name}}
        return yaml.safe_dump(document | {"spec": {"entrypoint": entrypoint, **spec}})

    async def post(self, manifest):
        return await self.agent.request("POST", ROOT, data=manifest)

    async def apply(self, name, entrypoint, head=None, **spec):
        reply = await self.post(self.manifest(name, entrypoint, head, **spec))
        return reply.json()["items"][0]["result"]

    async def status(self, name):
        return (await self.agent.get(f"{ROOT}/{name}"))["status"]

    async def exists(self, name):
        return (await self.agent.request("GET", f"{ROOT}/{name}")).status == 200

    async def until(self, name, **fields):
        """Return the status once it has these fields. Fails at once if it ends otherwise."""

        async def reached():
            status = await self.status(name)
            ending = status["jobDeploymentStatus"]
            expected = fields.get("jobDeploymentStatus")
            assert ending == expected or ending not in ("Complete", "Failed"), status
            return fields.items() <= status.items() and status

        return await eventually(reached, 200)

    async def log(self, name):
        return (await self.agent.request("GET", f"{ROOT}/{name}/logs")).text

    async def cli(self, *arguments):
        done = await self.agent.cli("rayjob", *map(str, arguments))
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @staticmethod
    def processes(status):
        """Return the live processes of a status's private cluster, by name."""
        found = psutil.process_iter(["environ", "name"])
        tree = f"ray-{status['rayClusterName']}"
        return {p.info["name"]: p for p in found if tree in (p.info["environ"] or {}).values()}


@pytest.fixture
def rayjobs_of():
    return RayJobs


@pytest.fixture
def rayjobs(agent):
    """Those of an agent that has no Ray."""
    return RayJobs(agent)


@pytest.fixture
def short_dir():
    directory = Path(tempfile.mkdtemp(prefix="rj", dir="/tmp"))
    yield directory
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture
def with_ray(short_dir, start_agent):
    """Starts an agent that stands alone, and whose interpreter has Ray."""
    require_isolation()

    async def start(environment="minimal", config="", **options):
        python = str(ray_bin(environment) / "python")
        config = f'[rayjob]\ntemp_dir = "{short_dir}"\n{config}'
        agent = await start_agent("--ray-python", python, config=config, **options)
        return RayJobs(agent, short_dir)

    return start
