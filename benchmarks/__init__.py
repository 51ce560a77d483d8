"""Remora beside Ray. Run `make bench`, or `make bench ARGS="--quick jobs"` for a part.

Each module here is a topic. Its docstring gives the method, and it yields the table's rows:

    async def measure(bench):
        ray = await bench.baseline()
        async with bench.agent() as agent:
            ours, theirs = await time_it(agent.url), await time_it(ray.url)
        yield Row("what is measured", "s", ray=theirs, remora=ours, target=times_less(100))

Topics may use the tests' `support` package.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))
