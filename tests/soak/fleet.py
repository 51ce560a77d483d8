"""The agents of a run: some from this checkout and some of the last release, on one store."""

import asyncio
import contextlib
import functools
import signal
import sys
from pathlib import Path

from remora.testing import AgentProcess
from support.ray import Ray

LOG_CAP = 256 * 1024
DESCRIPTOR_LIMIT = 1024
CPUS = 2
"""Of each node, with Ray and without."""

_CONFIG = f"""
[runtime_env]
reference_expiry = "4s"
[jobs]
stop_grace = "1s"
max_log_size = {LOG_CAP}
[resources]
num_cpus = {CPUS}
"""
_FAULT_PLUGINS = ("slow_listener", "thread_hanger", "loop_blocker", "bad_text")


def plugins(*names):
    """Return the `plugins` argument of `AgentProcess` for some of those in soak/plugins."""
    return {name: Path(__file__).with_name("plugins") / f"{name}.py" for name in names}


class Fleet:
    """Started by `async with`. `released` has the interpreter of each released agent."""

    def __init__(self, store, directory, *, new, released=(), slots=0):
        self.store, self.directory, self.slots = store, directory, slots
        self._pythons = {f"new-{number}": sys.executable for number in range(1, new + 1)}
        self._pythons |= {f"released-{number}": path for number, path in enumerate(released, 1)}
        self._outputs = []
        self.by_name = {}

    async def __aenter__(self):
        async with contextlib.AsyncExitStack() as self._closers:
            for name, python in self._pythons.items():
                await self._join(name, python)
            self._closers = self._closers.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._closers.aclose()

    @property
    def agents(self):
        return list(self.by_name.values())

    @property
    def new(self):
        return [agent for agent in self.agents if agent.python == sys.executable]

    def name_of(self, agent):
        return next(name for name, member in self.by_name.items() if member is agent)

    async def restart(self, agent, number=signal.SIGKILL):
        await agent.kill(number)
        self._outputs.append((self.name_of(agent), agent.output))
        await agent.start()

    @contextlib.asynccontextmanager
    async def restarted_with(self, agent, *flags):
        """Run an agent with further flags for a while. They override its own."""
        usual = agent.flags
        agent.flags = [*usual, *flags]
        try:
            await self.restart(agent)
            yield
        finally:
            agent.flags = usual
            await self.restart(agent)

    def outputs(self):
        """Return a name and a log for each time that an agent was started."""
        return self._outputs + [(name, agent.output) for name, agent in self.by_name.items()]

    async def _join(self, name, python):
        async def start_agent(*flags, **options):
            agent = self.by_name[name] = AgentProcess(self.directory / name, *flags, **options)
            self._closers.push_async_callback(agent.close)
            await agent.start()

        if isinstance(self.store, Ray):
            add_node = functools.partial(self.store.add_node, name)
            start_head = functools.partial(self.store.start_head, name=name)
            start_node = add_node if self.store.nodes else start_head
            await asyncio.to_thread(start_node, f"--num-cpus={CPUS}")
        options = {"python": python, "config": _CONFIG}
        if python == sys.executable:
            options["plugins"] = plugins(*_FAULT_PLUGINS)
            options["prefix"] = ["prlimit", f"--nofile={DESCRIPTOR_LIMIT}"]
        await self.store.start_agent(
            start_agent, f"--max-running-jobs={self.slots}", node=name, **options
        )
