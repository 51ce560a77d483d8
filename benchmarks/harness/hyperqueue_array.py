"""Usage: hyperqueue_array.py TASKS SLOTS. Prints the seconds that HyperQueue takes for them.

This runs under HyperQueue's interpreter, in an empty directory. The wheel has no `hq` command, and
starts a server and a worker as threads of this process.
"""

import sys
import time
from pathlib import Path

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

tasks, slots = map(int, sys.argv[1:])
outputs = Path("outputs")
outputs.mkdir()
warm_up, array = Job(), Job(default_workdir=outputs)
warm_up.program(["true"])
for _ in range(tasks):
    array.program(["true"])

with LocalCluster(str(Path.cwd()), WorkerConfig(cores=slots)) as cluster:
    client = cluster.client()
    client.wait_for_jobs([client.submit(warm_up)])
    started = time.time()
    client.wait_for_jobs([client.submit(array)])

# The wait polls only once a second, so the time ends when the last task got its output file.
files = list(outputs.rglob("*.stdout"))
assert len(files) == tasks
print(max(file.stat().st_mtime for file in files) - started)
