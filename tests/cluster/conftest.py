import pytest

from support.fleet import start_fleet
from support.redis import Redis


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
async def pair(redis, start_agent):
    """Two agents on one Redis, named "a" and "b"."""
    return await start_fleet(redis, start_agent, "ab")
