import pytest

from remora.testing import eventually

PRELUDE = """
import os, signal, time, ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy as In

ray.init()

@ray.remote(num_cpus=0)
def load(*_):
    time.sleep(3600)

@ray.remote(num_cpus=0)
def train(*_):
    pass

@ray.remote(num_cpus=0)
class Model:
    def fit(self):
        time.sleep(3600)

    def ping(self):
        pass
"""


class Inspections:
    """Asks one agent about jobs."""

    def __init__(self, agent):
        self.agent = agent

    async def now(self, id, **options):
        return await self.agent.get(f"/remora/v1/jobs/{id}/inspection", **options)

    async def until(self, id, condition):
        async def met():
            found = await self.now(id)
            # pytest shows this only for a test that failed.
            print(id, found["status"], found["conclusion"], found["missing"])
            return condition(found) and found

        return await eventually(met, 120)

    async def whole(self, id, condition):
        """On a loaded machine any read may time out, and leave its part of one answer empty."""
        return await self.until(id, lambda found: not found["missing"] and condition(found))

    async def saying(self, id, text):
        return await self.whole(id, lambda found: text in found["conclusion"])


@pytest.fixture
def inspections_of():
    return Inspections


@pytest.fixture
def hasty():
    """The variables of an agent that takes one second without progress for a stall."""
    return {"REMORA_INSPECT_STALLED_AFTER": "1s"}


@pytest.fixture
def program():
    """Puts a script after the definitions that all share."""
    return lambda script: f"{PRELUDE}\n{script}"
