"""A private Ray head: a supervised tree, with a directory and ports of its own."""

import asyncio
import contextlib
import os
import secrets
import shlex
from collections.abc import Mapping
from pathlib import Path

import msgspec

from remora.api import (
    Agent,
    Hold,
    RayClusters,
    RayNode,
    RemoraError,
    TreeSpec,
    Unavailable,
    now_ms,
    remove_tree,
)
from remora.api.provisional import (
    GPU_VARIABLE,
    REDACTED,
    Placement,
    RayMetrics,
    head_address,
    listed_gpus,
    nvidia_smi,
    read_tail,
    thread_count,
)
from remora_plugins.rayjob import start_params
from remora_plugins.rayjob.mounts import Mounts
from remora_plugins.rayjob.records import PrivateCluster
from remora_plugins.rayjob.settings import RayJobSettings
from remora_plugins.rayjob.spec import Pod, Work

_SCRIPT = Path(__file__).with_name("in_ray.py")
_OWN_FLAGS = (
    *("--head", "--block", "--disable-usage-stats", "--include-dashboard=false"),
    # Zero is any free port.
    *("--port=0", "--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
)
_SEARCH_PATHS = {"PATH", "PYTHONPATH", "LD_LIBRARY_PATH"}
_LOG_LIMIT = 2**20
_TAIL_CHARACTERS = 1000
_TAIL_LINES = 8
_SHORTEST_SECRET = 6


class HeadFailure(RemoraError):
    """The cluster is dead, or will never be able to run the job."""


def plan_cluster(agent: Agent, rayjob_name: str) -> PrivateCluster:
    suffix, temp_dir = secrets.token_hex(4), agent.settings(RayJobSettings).temp_dir
    directory = os.path.join(os.path.realpath(temp_dir), f"remora-{suffix}")
    return PrivateCluster(name=f"{rayjob_name}-{suffix}", directory=directory)


class Head:
    """Its state is all on disk, so each method also works on a head of an earlier agent."""

    def __init__(self, agent: Agent, cluster: PrivateCluster, work: Work) -> None:
        self._agent = agent
        self._work = work
        self._pod = work.pod or Pod()
        self._directory = Path(cluster.directory)
        self.mounts = Mounts(self._pod, self._directory)
        self._env_file = self._directory / "reserved.json"
        self._hold = Hold(agent.plugin, f"ray-{cluster.name}", "head", cluster.directory)
        self.reservation = Hold(agent.plugin, f"entrypoint-{cluster.name}", "reservation")
        self.holds = (self._hold, self.reservation)

    async def bring_up(self) -> str | None:
        """Take the next step, and return the GCS address once the job can be submitted."""
        if self._agent.trees.find(self._hold.owner) is None:
            self._make_directory()
            await self._write_files()
            given, offer = self._work.ray_start_params or {}, self._pod.offer
            gpus = await self._count_gpus() if "GPU" in offer.amounts else None
            params = start_params.with_offer(given, offer, gpus)
            own = (*_OWN_FLAGS, f"--temp-dir={self._directory}", *await self._metrics_flags())
            await self._start(self._hold, "start", *start_params.arguments(params), *own)
        self._check_tree(self._hold, "The Ray cluster did not start")
        address = head_address(self._directory)
        node = await self._node(address) if address else None
        if address is None or node is None or not node.alive:
            return None
        if self._work.amounts and not await self._reserve(address, node, self._work.amounts):
            return None
        return address

    def check_not_overdue(self) -> None:
        """Raise `HeadFailure` past `start_timeout`. The agent's downtime is not counted."""
        limit = self._agent.settings(RayJobSettings).start_timeout
        tree = self._agent.trees.find(self._hold.owner)
        if tree and now_ms() - max(tree.start_time, self._agent.status().start_time) > limit * 1000:
            raise self._failure(self._hold, f"The Ray cluster was not ready within {limit:g} s")

    async def check(self) -> None:
        """Raise `HeadFailure` if a cluster that was ready has died."""
        self._check_tree(self._hold, "The Ray cluster died")
        # `ray start --block` stays when one of its processes ends on SIGTERM.
        address = head_address(self._directory)
        node = await self._node(address) if address else None
        if node and not node.alive:
            raise HeadFailure("The Ray cluster died: its GCS reports the node as dead.")

    async def wait(self) -> None:
        if tree := self._agent.trees.find(self._hold.owner):
            await tree.wait()

    def reserved_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return what tells a job with `env` of the resources that are reserved for it."""
        return self._placement().devices(env) | thread_count(env, self._work.amounts)

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """Return the container's variables, which the head and the job both get."""
        env = {name: self.mounts.redirect(value) for name, value in self._pod.env.items()}
        # These were written for an image, and the machine's own lead to its Python and its Ray.
        for name in _SEARCH_PATHS & env.keys():
            env[name] = ":".join(filter(None, (inherited.get(name), env[name])))
        return env

    async def _count_gpus(self) -> int | None:
        """Return None on a machine that has none, where a manifest's only steer scheduling."""
        listed = (self._agent.child_environment() | self._pod.env).get(GPU_VARIABLE)
        if listed is not None:
            return len(listed_gpus(listed))
        return len(await nvidia_smi(self._agent, "gpu", "index")) or None

    def _placement(self) -> Placement:
        env: dict[str, str] = {}
        with contextlib.suppress(FileNotFoundError):
            env = msgspec.json.decode(self._env_file.read_bytes(), type=dict[str, str])
        # The reservation is the first in a new cluster, and so has its first GPUs.
        slots = range(len(listed_gpus(env.get(GPU_VARIABLE, ""))))
        return Placement(agent_id=self._agent.id, env=env, gpu_slots=slots)

    def _make_directory(self) -> None:
        try:
            self._directory.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise HeadFailure(f"{self._directory} cannot be made: {error.strerror}.") from None
        if self._directory.lstat().st_uid != os.geteuid():
            raise HeadFailure(f"{self._directory} belongs to another user.")

    async def _write_files(self) -> None:
        if self._pod.mount_paths and shlex.quote(str(self._directory)) != str(self._directory):
            raise HeadFailure(
                f"Mounted files cannot lie in {self._directory}, because commands would have to "
                "quote that path; choose a plainer temp_dir."
            )
        try:
            await asyncio.to_thread(self.mounts.write)
        except OSError as error:
            raise HeadFailure(f"The mounted files cannot be written: {error.strerror}.") from None

    async def _metrics_flags(self) -> list[str]:
        """The listener comes first, because Ray gives up on one that is late."""
        metrics = self._agent.find(RayMetrics)
        port = await metrics.listen(self._directory) if metrics else None
        return [f"--dashboard-agent-grpc-port={port}"] if port else []

    async def _reserve(self, address: str, node: RayNode, amounts: Mapping[str, float]) -> bool:
        for name, amount in amounts.items():
            if (offered := node.resources.get(name, 0)) < amount:
                raise HeadFailure(
                    f"The entrypoint needs {amount:g} {name}, and its cluster has {offered:g}; "
                    "declare more in rayStartParams."
                )
        if self._agent.trees.find(self.reservation.owner) is None:
            wanted = msgspec.json.encode(amounts).decode()
            await self._start(self.reservation, "reserve", address, wanted, str(self._env_file))
        self._check_tree(self.reservation, "The entrypoint's resources could not be reserved")
        return self._env_file.exists()

    async def _start(self, hold: Hold, *arguments: str) -> None:
        env = self._agent.child_environment()
        for name in start_params.SHARED_STATE_VARIABLES:
            env.pop(name, None)
        env |= start_params.label_variables(self._pod.offer) | self.variables(env)
        # Spelled out, because the default differs between versions of Ray.
        env["RAY_AUTH_MODE"] = "token" if self._agent.token else "disabled"
        await self._agent.trees.start(
            TreeSpec(
                name=hold.owner,
                argv=[str(self._agent.ray_python), "-u", str(_SCRIPT), *arguments],
                env=env | {"RAY_USAGE_STATS_ENABLED": "0"},
                directory=self._directory,
                log=self._log_of(hold),
                log_limit=_LOG_LIMIT,
            )
        )

    def _check_tree(self, hold: Hold, problem: str) -> None:
        tree = self._agent.trees.find(hold.owner)
        if tree is None or not tree.running:
            raise self._failure(hold, problem)

    def _failure(self, hold: Hold, problem: str) -> HeadFailure:
        log = read_tail(self._log_of(hold), _LOG_LIMIT)
        # Ray quotes a variable that it cannot parse, and that may come from a Secret.
        for value in sorted(self._pod.env.values(), key=len, reverse=True):
            if len(value) >= _SHORTEST_SECRET:
                log = log.replace(value, REDACTED)
        lines = log[-_TAIL_CHARACTERS:].splitlines()
        output = "\n".join([line for line in lines if line.strip()][-_TAIL_LINES:])
        return HeadFailure(f"{problem}. Its last output:\n{output}" if output else f"{problem}.")

    def _log_of(self, hold: Hold) -> Path:
        return self._directory / f"{hold.kind}.log"

    async def _node(self, address: str) -> RayNode | None:
        cluster = self._agent.require(RayClusters).at(address)
        try:
            nodes = await cluster.nodes()
        except Unavailable:
            return None
        # Another cluster may have got to the port first.
        return next((n for n in nodes if Path(n.session_dir).parent == self._directory), None)


def resume_metrics(agent: Agent) -> None:
    if metrics := agent.find(RayMetrics):
        for hold in agent.holds.held(plugin=agent.plugin):
            if hold.kind == "head":
                metrics.resume(Path(hold.key))


async def give_back(agent: Agent, hold: Hold) -> None:
    await agent.trees.remove(hold.owner)
    if hold.kind == "head":
        directory = Path(hold.key)
        if metrics := agent.find(RayMetrics):
            metrics.forget(directory)
        if (address := head_address(directory)) and (clusters := agent.find(RayClusters)):
            await clusters.disconnect(address)
        await remove_tree(agent, directory)
