"""A driver that leaves Ray with one of everything that the state API shows, and then waits."""

import os
import sys
import time

import ray
from ray.util.placement_group import placement_group

ray.init(namespace="shop", runtime_env={"env_vars": {"KEY": "hush"}}, log_to_driver=False)


# On the node that has a desk, if there is one.
@ray.remote(num_cpus=0, resources={"desk": 0.1} if "desk" in ray.cluster_resources() else {})
def leaf(number):
    print(f"leaf {number} aloud", flush=True)
    print(f"leaf {number} aside", file=sys.stderr, flush=True)
    return number


@ray.remote(num_cpus=0)
def trunk():
    return ray.get([leaf.remote(number) for number in (1, 2)])


@ray.remote(max_retries=1, retry_exceptions=True)
def broken():
    print("trying", flush=True)
    raise ValueError("no such aisle")


@ray.remote(num_gpus=1)
def needs_gpu():
    pass


@ray.remote(num_cpus=0)
class Clerk:
    def __init__(self, healthy=True):
        assert healthy, "called in sick"

    def __repr__(self):
        return "Till"

    def greet(self):
        return os.getpid()

    def doze(self):
        time.sleep(3600)


# Only a newer Ray takes these.
labelled = {}
if not ray.__version__.startswith("2.9."):
    labelled["label_selector"] = {"floor": "in(1,2)"}
    labelled["fallback_strategy"] = [{"label_selector": {"floor": "!3", "wing": "east"}}]

ray.get([trunk.remote(), leaf.options(name="twig").remote(3)])
failed = broken.remote()
ray.wait([failed])
stuck = needs_gpu.options(**labelled).remote()
after_stuck = leaf.options(name="after").remote(stuck)

clerk = Clerk.options(name="clerk").remote()
absent, fired = (Clerk.options(resources={"attic": 1}, **labelled).remote() for _ in range(2))
ray.get(clerk.greet.remote())
if "desk" in ray.cluster_resources():
    # Not where two runs are compared: what Ray records of it races with its worker's exit.
    sick = Clerk.remote(False)
    ray.wait([sick.greet.remote()])
ray.kill(fired)
dozing = clerk.doze.remote()

counter = placement_group([{"CPU": 0.5}, {"CPU": 0.5}], name="counter")
assert counter.wait(120)
annex = placement_group([{"GPU": 2}], name="annex", strategy="SPREAD")
stock = ray.put(b"x" * 2**20)

print("open", flush=True)
sys.stdin.read()
