"""Reading from a cluster that is larger, or fails in other ways, than a test's own can."""

import asyncio
from types import SimpleNamespace

import pytest

from remora.api import StoreRefused, Unavailable
from remora_plugins.inspect.best_effort import BestEffortReader
from remora_plugins.inspect.ray_facts import RayFacts, read_job


async def test_many_nodes_are_asked_a_few_at_a_time():
    reader, open_calls, counts = BestEffortReader([]), set(), []

    async def read(id):
        open_calls.add(id)
        await asyncio.sleep(0)
        counts.append(len(open_calls))
        open_calls.remove(id)
        if id == "7":
            raise Unavailable("It is down.")
        return int(id)

    answers = await reader.ask_nodes("the store", {str(n): f"node{n}" for n in range(500)}, read)

    assert max(counts) == 32
    assert answers == {str(n): n for n in range(500) if n != 7}
    assert reader.missing == ["Cannot read the store on 'node7': It is down."]


@pytest.mark.parametrize(
    ("error", "blamed"),
    [
        (Unavailable("The GCS cannot be reached."), "The GCS cannot be reached."),
        (TimeoutError(), "The GCS at head:6379 does not answer in time."),
        (StoreRefused("The GCS refuses the token."), None),
    ],
)
async def test_the_gcs_is_blamed_only_for_its_own_trouble(error, blamed):
    async def drivers(id):
        raise error

    cluster = SimpleNamespace(address="head:6379", drivers=drivers)
    ray, reader = RayFacts(), BestEffortReader([])

    await read_job(cluster, SimpleNamespace(submission_id="a"), ray, reader)

    assert (ray.gcs_problem, ray.complete) == (blamed, False)
    assert reader.missing == [
        f"Cannot read what Ray knows: {str(error) or 'no answer came in time.'}"
    ]
