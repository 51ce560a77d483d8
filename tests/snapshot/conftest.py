import pytest

from support.watching import PATIENT


@pytest.fixture
def agent_options():
    return {"config": PATIENT}
