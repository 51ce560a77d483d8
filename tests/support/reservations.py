"""Jobs that hold resources, an agent's bridge, and what is reserved in Ray."""

import contextlib
import json

import psutil

from remora.testing import eventually
from support.ray import run_in

_RESERVED = """
import json, ray
ray.init(log_to_driver=False, namespace="_ray_internal_test")
total, available = ray.cluster_resources(), ray.available_resources()
own = [name for name in total if name != "object_store_memory" and "_group_" not in name]
used = {name: round(total[name] - available.get(name, 0), 4) for name in own}
groups = ray.util.placement_group_table().values()
print(json.dumps({
    "used": {name: amount for name, amount in used.items() if amount},
    "groups": {group["name"]: group["state"] for group in groups if group["state"] != "REMOVED"},
}))
"""
_REMOVE_ALL = """
import ray
from ray.util.placement_group import PlacementGroup
ray.init(log_to_driver=False, namespace="_ray_internal_test")
for id in ray.util.placement_group_table():
    ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(id)))
"""
NOTHING_RESERVED = {"used": {}, "groups": {}}


def bridge_of(agent):
    """Return the agent's bridge process, or None."""
    for child in psutil.Process(agent.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if any(word.endswith("bridge/helper.py") for word in child.cmdline()):
                return child
    return None


async def in_driver(ray, code):
    """Run code as a driver on the cluster, and return what it prints."""
    done = await run_in(ray.environment, "python", "-c", code, env={"RAY_ADDRESS": ray.address})
    assert done.returncode == 0, done.stderr
    return done.stdout


async def reserved(ray):
    """Return what Ray's own API says is in use, and the state of each live placement group."""
    # Ray also prints to every driver that a node has died, whenever it finds that out.
    lines = (await in_driver(ray, _RESERVED)).splitlines()
    return json.loads(next(line for line in lines if line.startswith("{")))


async def wait_until_reserved(ray, condition):
    """Wait until `condition` holds for what `reserved` returns, and return that.

    One reading proves nothing: a job's message comes before its group is asked for, a spare group
    outlasts its job, and Ray's figures trail its list of groups.
    """
    last = None

    async def holds():
        nonlocal last
        last = await reserved(ray)
        return condition(last)

    try:
        await eventually(holds)
    except AssertionError as error:
        raise AssertionError(f"Ray still has {last}") from error
    return last


async def wait_until_nothing_is_reserved(ray):
    await wait_until_reserved(ray, lambda seen: seen == NOTHING_RESERVED)


def states_by_job(seen):
    """Return the state of each group in `reserved`, by the job that it was first asked for."""
    return {name.rpartition("/")[2]: state for name, state in seen["groups"].items()}


async def remove_all_groups(ray):
    await in_driver(ray, _REMOVE_ALL)


async def running(agent, **fields):
    """Start a job that prints its GPUs and then keeps its resources until it is stopped."""
    id = await agent.submit('echo "[$CUDA_VISIBLE_DEVICES]"; sleep 600', **fields)
    await agent.wait_until(id, "RUNNING", timeout=120)
    return id


async def gpus_of(agent, id):
    return (await eventually(lambda: agent.logs(id))).strip()


async def says(agent, id, text):
    """Wait until a job's message holds `text`, and return the message."""
    last = None

    async def message():
        nonlocal last
        last = (await agent.job(id))["message"]
        return text in last

    try:
        await eventually(message)
    except AssertionError:
        raise AssertionError(f"the message is still {last!r}") from None
    return last


def noting(file, name, then="true"):
    """Return an entrypoint that adds its name to a file when it starts."""
    return f"echo {name} >> {file}; {then}"


async def start_order(agent, file, ids):
    for id in ids:
        await agent.wait_until(id, "SUCCEEDED", timeout=120)
    return file.read_text().split()


def priority(number):
    return {"metadata": {"remora/priority": str(number)}}
