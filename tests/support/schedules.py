"""Steps that tests of schedules share."""

from datetime import datetime

from remora.testing import eventually
from support.plugins import write_plugins

ROOT = "/remora/v1/schedules"

# Only the schedules' clock is ours, so jobs and heartbeats go on as usual.
_CLOCK = """
from pathlib import Path
from remora_plugins.schedules import directory, runner, service

runner.now_ms = service.now_ms = lambda: int(Path(__file__).with_name("clock").read_text())
runner._LONGEST_SLEEP_SECONDS = runner._RETRY_SECONDS = directory._CHECK_SECONDS = 0.02
"""


def at(text):
    return int(datetime.fromisoformat(f"2027-{text}Z").timestamp() * 1000)


class Clock:
    """Stands still until it is set. Give `plugins` to `start_agent`."""

    def __init__(self, directory, time):
        self._file = directory / "clock"
        self.plugins = write_plugins(directory, clock=_CLOCK)
        self.set(time)

    def set(self, time):
        draft = self._file.with_suffix(".draft")
        draft.write_text(str(at(time)))
        draft.rename(self._file)


async def add(agent, name, cron, entrypoint="true", job=None, **spec):
    body = {"name": name, "cron": cron, "job": {"entrypoint": entrypoint, **(job or {})}, **spec}
    return await agent.request("POST", ROOT, json=body)


async def history(agent, name, *wanted):
    """Wait until the runs are these, oldest first: a status, or how many times were skipped."""
    runs = []

    async def reached():
        runs[:] = reversed((await agent.get(f"{ROOT}/{name}"))["runs"])
        return tuple(run["skipped"] or run["status"] for run in runs) == wanted

    try:
        await eventually(reached)
    except (AssertionError, TimeoutError) as error:
        raise AssertionError(f"{runs} never became {wanted}") from error
    return runs


async def wait_for_obstacle(agent, name, text):
    async def said():
        return text in ((await agent.get(f"{ROOT}/{name}"))["message"] or "")

    await eventually(said)
