"""What the tests run in the bridge."""

import builtins
import os
import sys
import time

import ray


def whereabouts():
    context = ray.get_runtime_context()
    return {"python": sys.executable, "namespace": context.namespace, "pid": os.getpid()}


def echo(value):
    return value


def not_a_number():
    return {"mean": float("nan")}


def fail(kind):
    raise getattr(builtins, kind)("no luck")


def wait_for(path):
    open(f"{path}.waiting", "w").close()
    while not os.path.exists(path):
        time.sleep(0.02)


def worker_path():
    return ray.get(ray.remote(lambda: sys.path).remote())
