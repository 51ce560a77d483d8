"""Format 4 adds arrays.

Never change the files under `4/`. `state/` has the journal of a drained agent with the unfinished
array "sweep", of the indices 0-7%2. 0 had succeeded and was deleted, 1 had failed, and 2 had
succeeded. So had 3, which the array had not yet saved. 4 was queued, 6 was stopped before it was
made, and 5 and 7 were not made.
"""

import shutil
from pathlib import Path

from support.arrays import counts, elements
from support.formats import KEEP_EVERYTHING

FORMAT_4 = Path(__file__).parent / "4"


async def test_an_unfinished_array_goes_on(start_agent, tmp_path):
    state = shutil.copytree(FORMAT_4 / "state", tmp_path / "state")
    agent = await start_agent("--state-dir", str(state), config=KEEP_EVERYTHING)
    assert await counts(agent, "sweep") == {"succeeded": 3, "failed": 1, "stopped": 1}

    await agent.request("DELETE", "/remora/v1/drain")

    array = await agent.wait_until("sweep", "FAILED")
    assert "8 elements: 6 succeeded, 1 failed, 1 stopped.\nFailed indices: 1\n" in array["message"]
    assert sorted(await elements(agent, "sweep")) == [1, 2, 3, 4, 5, 7]
    logs = [await agent.logs(f"sweep_{index}") for index in (3, 4, 7)]
    assert logs == ["", "4 of 8\n", "7 of 8\n"]
