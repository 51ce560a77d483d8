"""A real agent in a process of its own, and the calls that tests make to it most."""

import asyncio
import contextlib
import json
import os
import re
import secrets
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from remora.testing.plugins import expose
from remora.testing.waiting import eventually

_FINAL = ("SUCCEEDED", "FAILED", "STOPPED")


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        """Return the body of a 200, and fail the test on any other status."""
        assert self.status == 200, f"{self.status}: {self.text}"
        return json.loads(self.body)


class AgentProcess:
    """`remora agent` with a home, a state directory, a token and a free port of its own.

    `flags`, `config` (TOML) and `env` may be changed between `kill` and `start`. In `env`, None
    removes a variable. `prefix` is a command to run the agent under. `plugins` adds plugins that
    need not be installed, by name: a module that the test can import, or the `Path` of one.
    `python` is the interpreter of another environment that has Remora.
    """

    def __init__(
        self,
        directory: Path,
        *flags: str,
        config: str = "",
        env: Mapping[str, str | None] | None = None,
        token: str | None = None,
        prefix: Sequence[str] = (),
        plugins: Mapping[str, str | Path] | None = None,
        python: str | Path = sys.executable,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.state_dir = directory / "state"
        self.flags = list(flags)
        self.config = config
        self.token = token or secrets.token_hex(16)
        self.env = dict(env or {})
        self.prefix = prefix
        self.python = python
        self._plugin_path = expose(plugins, directory / "test-plugins") if plugins else []
        self.url = ""
        self.process: subprocess.Popen[bytes] | None = None
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True, ssl=False)
        )
        self._output = directory / "agent.log"
        self._listen = "127.0.0.1:0"

    @property
    def output(self) -> str:
        """What the agent has printed since it was last started."""
        return self._output.read_text(errors="replace")

    @property
    def pid(self) -> int:
        assert self.process
        return self.process.pid

    @property
    def auth(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    def environment(self) -> dict[str, str]:
        """The variables that the agent starts with. They suit a client of it too."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "REMORA_"))}
        own = {"HOME": str(self.directory), "RAY_AUTH_TOKEN": self.token}
        variables = {k: v for k, v in (inherited | own | self.env).items() if v is not None}
        if self._plugin_path:
            places = [*map(str, self._plugin_path), variables.get("PYTHONPATH")]
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, places))
        return variables

    def launch(self) -> None:
        """Start the process without waiting for it. A restart keeps the port."""
        config = self.directory / "agent.toml"
        config.write_text(self.config)
        command = [*self.prefix, self.python, "-m", "remora", "agent", "--listen", self._listen]
        with self._output.open("wb") as output:
            self.process = subprocess.Popen(
                [*command, "--state-dir", self.state_dir, "--config", config, *self.flags],
                env=self.environment(),
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    async def start(self) -> None:
        """Start the agent, and return once it serves."""
        self.launch()

        def announced() -> re.Match[str] | None:
            assert self.process
            assert self.process.poll() is None, f"the agent exited:\n{self.output}"
            return re.search(r"listening on (\S+://(\S+)) ", self.output)

        self.url, self._listen = (await eventually(announced)).groups()

    async def exited(self) -> int:
        """Wait for the agent to end, and return its exit code."""
        process = self.process
        assert process
        await eventually(lambda: process.poll() is not None)
        return process.returncode

    async def kill(self, number: int = signal.SIGKILL) -> int:
        """Signal the agent alone, wait for it to end, and return its exit code."""
        assert self.process
        self.process.send_signal(number)
        return await self.exited()

    async def restart(self, number: int = signal.SIGTERM) -> None:
        """End the agent, and start it again on the same state directory and port."""
        await self.kill(number)
        await self.start()

    async def close(self) -> None:
        """End the agent and every job of its own, which would otherwise outlive the test."""
        await self.session.close()
        if self.process and self.process.poll() is None:
            await self.kill()
        # Imported here, so that a plugin's tests do not load the host for nothing.
        from remora.host.processes.trees import ShimTrees
        from remora.host.processes.watcher import Watcher

        if (self.state_dir / "trees").is_dir():
            with contextlib.closing(Watcher()) as watcher:
                trees = ShimTrees(self.state_dir / "trees", watcher)
                await trees.open()
                records = (self.state_dir / "trees").glob("[!.]*")
                await asyncio.gather(*(trees.remove(record.name) for record in records))
                await trees.close()

    async def request(self, method: str, path: str, **options: Any) -> Reply:
        """Send a request with the token, unless `headers` are given. Options are aiohttp's."""
        options.setdefault("headers", self.auth)
        async with self.session.request(method, self.url + path, **options) as response:
            return Reply(response.status, response.headers, await response.read())

    async def get(self, path: str, **options: Any) -> Any:
        """Return the JSON of a GET that must succeed."""
        return (await self.request("GET", path, **options)).json()

    async def submit(self, entrypoint: str, **fields: Any) -> str:
        """Submit a job with any of Ray's fields, and return its id."""
        reply = await self.request("POST", "/api/jobs/", json={"entrypoint": entrypoint, **fields})
        return str(reply.json()["submission_id"])

    async def job(self, id: str) -> Any:
        """Return a job's details, in Ray's shape."""
        return await self.get(f"/api/jobs/{id}")

    async def wait_until(self, id: str, status: str, timeout: float = 60) -> Any:
        """Return a job's details once it has `status`. Fails at once if it ends otherwise."""

        async def reached() -> Any:
            job = await self.job(id)
            ended_otherwise = job["status"] != status and job["status"] in _FINAL
            assert not ended_otherwise, f"job {id!r} is {job['status']}: {job['message']}"
            return job["status"] == status and job

        return await eventually(reached, timeout)

    async def run(self, entrypoint: str, **fields: Any) -> str:
        """Run a job that must succeed, and return its log."""
        id = await self.submit(entrypoint, **fields)
        await self.wait_until(id, "SUCCEEDED", timeout=120)
        return await self.logs(id)

    async def logs(self, id: str) -> str:
        return str((await self.get(f"/api/jobs/{id}/logs"))["logs"])

    async def stop(self, id: str) -> bool:
        return bool((await self.request("POST", f"/api/jobs/{id}/stop")).json()["stopped"])

    async def plugin(self, name: str) -> Any:
        """Return a plugin's state and last error."""
        plugins = (await self.get("/remora/v1/status"))["plugins"]
        return {plugin["name"]: plugin for plugin in plugins}[name]

    async def section(self, name: str) -> Any:
        """Return a plugin's section of the snapshot."""
        snapshot = await self.get("/remora/v1/snapshot")
        assert name in snapshot["plugins"], f"no section {name!r} in {snapshot}"
        return snapshot["plugins"][name]

    async def cli(
        self, *arguments: str, cwd: Path | None = None
    ) -> "subprocess.CompletedProcess[str]":
        """Run a `remora` client command against this agent."""
        return await asyncio.to_thread(
            subprocess.run,
            [self.python, "-m", "remora", *arguments],
            env=self.environment() | {"REMORA_ADDRESS": self.url},
            cwd=cwd or self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=200,
        )
