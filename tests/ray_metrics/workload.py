"""A driver that keeps every kind of Ray's metrics moving, until it is killed."""

import contextlib
import os
import time

import ray
from ray.util.metrics import Counter, Gauge, Histogram


@ray.remote(num_cpus=0.5)
def produce():
    time.sleep(0.2)
    return bytes(200_000)


@ray.remote(num_cpus=0, max_retries=0)
def crash():
    os._exit(1)


@ray.remote(num_cpus=0)
class Teller:
    def __init__(self):
        self.served = Counter("served", "Customers served.", ("desk",))
        self.queue = Gauge("queue", "Customers who wait.")
        self.wait = Histogram("wait_seconds", "Waits.", [0.1, 1, 10])
        for _ in range(5):
            self.served.inc(2, {"desk": "first"})
            self.wait.observe(0.5)

    def serve(self):
        self.served.inc(1, {"desk": "second"})
        self.queue.set(7)


ray.init()
teller, group = Teller.remote(), ray.util.placement_group([{"CPU": 0.1}])
with contextlib.suppress(ray.exceptions.WorkerCrashedError):
    ray.get(crash.remote())
while True:
    kept = [produce.remote(), teller.serve.remote()]
    ray.get(kept)
