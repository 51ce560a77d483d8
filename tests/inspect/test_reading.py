"""Reading from a cluster that is larger, or fails in other ways, than a test's own can."""

import asyncio

from remora.api import Unavailable
from remora_plugins.inspect.best_effort import BestEffortReader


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
