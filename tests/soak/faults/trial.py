"""One fault's surroundings: the agents that it aims at, its files, and its own jobs."""

import asyncio
import contextlib

from remora.testing import AgentProcess, eventually
from soak.users import FINAL, answer

# How long anything may take that should simply go on working, on a machine that is under load.
PATIENCE = 30


class Trial:
    """Used with `async with`. `agent` and `peer` are two of the fleet's new agents."""

    def __init__(self, fleet, name, chance):
        self.fleet, self.name, self.chance = fleet, name, chance
        self.agent, self.peer = chance.sample(fleet.new, 2)
        self.directory = fleet.directory / name
        self.directory.mkdir()
        self.cleanup = contextlib.AsyncExitStack()
        self._ran = self.directory / "ran"
        self._ran.touch()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.cleanup.aclose()

    def gate(self, name):
        """Return a `Gate`. It opens at the end at the latest, so that no job is left waiting."""
        gate = Gate(self.directory / name)
        self.cleanup.callback(gate.open)
        return gate

    def spare_agent(self, name, *flags, **options):
        """Return an agent that is not started yet, and that users will not call."""
        agent = AgentProcess(self.directory / name, *flags, **options)
        self.cleanup.push_async_callback(agent.close)
        return agent

    async def submit(self, name, entrypoint, agent=None, **fields):
        """Submit a job whose runs are counted, and return its id."""
        id = f"{self.name}-{name}"
        body = {"entrypoint": f"echo {id} >> {self._ran}; {entrypoint}", "submission_id": id}
        reply = await answer([agent or self.agent], "POST", "/api/jobs/", json=body | fields)
        return reply.json()["submission_id"]

    def runs(self, id):
        return self._ran.read_text().split().count(id)

    async def expect(self, id, status, agent=None):
        """Wait until a job has a status. Fails at once if it ends otherwise."""

        async def settled():
            job = (await answer([agent or self.agent], "GET", f"/api/jobs/{id}")).json()
            return job["status"] in (status, *FINAL) and job

        async with in_time(f"{id} is not {status}"):
            job = await eventually(settled)
        assert job["status"] == status, f"{id} is {job['status']}, not {status}: {job['message']}"


class Gate:
    """A file that jobs wait for, with the shell text in `wait`."""

    def __init__(self, path):
        self.wait = f"until [ -e {path} ]; do sleep 0.2; done"
        self.open = path.touch


@contextlib.asynccontextmanager
async def in_time(failure):
    """Fail with the text `failure` if the block takes longer than `PATIENCE`."""
    try:
        async with asyncio.timeout(PATIENCE):
            yield
    except TimeoutError:
        raise AssertionError(f"after {PATIENCE} s, {failure}") from None
