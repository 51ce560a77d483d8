import asyncio

import pytest

from support.redis import Redis


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
async def pair(redis, start_agent):
    """Two agents on one Redis, named "a" and "b"."""
    return await asyncio.gather(*(redis.start_agent(start_agent, node=name) for name in "ab"))
