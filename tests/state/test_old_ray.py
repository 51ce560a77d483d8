"""Ray 2.9.3, whose clients know fewer columns and want logs framed."""

import asyncio

import pytest

from support.ray import Ray

# Clients this old cannot send one.
NO_TOKENS = {"RAY_AUTH_MODE": "disabled"}


@pytest.fixture(scope="module")
def ray(open_shop):
    with Ray("old-minimal") as ray:
        ray.start_head('--resources={"desk": 1}')
        open_shop(ray)
        yield ray


@pytest.mark.parametrize("client", ["old-minimal", "old-full"])
async def test_old_clients_list_and_read_logs(ray, start_agent, ray_cli, published, client):
    agent = await ray.start_agent(start_agent, env=NO_TOKENS)
    await published(agent)
    job = {"entrypoint": "echo 1 and €", "submission_id": client}
    assert (await agent.request("POST", "/api/jobs/", json=job, headers={})).status == 200
    await agent.get(f"/remora/v1/jobs/{client}?wait=20", headers={})
    cli = ray_cli(client, ray)

    [node] = await cli.rows("nodes", "--detail")
    [actor] = await cli.rows("actors", "--filter=name=clerk", "--detail")
    [group] = await cli.rows("placement-groups", "--detail")

    assert (node["is_head_node"], actor["state"], group["state"]) == (True, "ALIVE", "CREATED")
    assert await cli.text("logs", "job", "--id", client, "--tail=-1") == "1 and €\n"
    assert "said aloud" in await cli.text("logs", "actor", "--id", actor["actor_id"])
    if client == "old-full":
        assert client in await cli.text("list", "jobs")


async def test_clients_find_the_agent_again_after_the_head_is_replaced(
    ray, start_agent, ray_cli, published
):
    agent = await ray.start_agent(start_agent, env=NO_TOKENS)
    await published(agent)

    ray.kill()
    await asyncio.to_thread(ray.start_head, "--num-cpus=3")
    await published(agent, times=2)

    [node] = await ray_cli("old-minimal", ray).rows("nodes")
    assert node["resources_total"]["CPU"] == 3
