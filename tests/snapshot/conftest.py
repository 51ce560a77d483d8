import pytest

from support.redis import Redis
from support.watching import PATIENT


@pytest.fixture
def agent_options():
    return {"config": PATIENT}


@pytest.fixture
def redis():
    with Redis() as server:
        yield server
