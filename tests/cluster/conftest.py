import pytest

from support.fleet import start_fleet


@pytest.fixture
async def pair(redis, start_agent):
    """Two agents on one Redis, named "a" and "b"."""
    return await start_fleet(redis, start_agent, "ab")
