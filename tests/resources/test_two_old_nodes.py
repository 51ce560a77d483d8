"""Two nodes of a Ray that has no label selectors to keep a job off a node."""

import asyncio

from support.ray import Ray
from support.reservations import says, wait_until_nothing_is_reserved


async def test_old_ray_passes_over_a_node_without_an_agent_and_hands_over(start_agent):
    with Ray("old-minimal") as ray:
        await asyncio.to_thread(ray.start_head)
        await asyncio.to_thread(ray.add_node, "worker", "--num-cpus=8", "--num-gpus=2")
        head = await ray.start_agent(start_agent)
        # The worker is the emptier node, and so the one that Ray would pick.
        await head.run("true", entrypoint_num_cpus=1)
        id = await head.submit("echo $CUDA_VISIBLE_DEVICES", entrypoint_num_gpus=2)
        await says(head, id, "the node worker offers that, but it has no agent")

        await ray.start_agent(start_agent, node="worker")

        await head.wait_until(id, "SUCCEEDED")
        assert await head.logs(id) == "0,1\n"
        listed = {"env_vars": {"CUDA_VISIBLE_DEVICES": "4,6"}}
        one = await head.run(
            "echo $CUDA_VISIBLE_DEVICES", entrypoint_num_gpus=1, runtime_env=listed
        )
        assert one in ("4\n", "6\n")
        await wait_until_nothing_is_reserved(ray)
