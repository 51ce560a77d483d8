"""Where Serve or Ray is missing, the answer says what to install."""

from support.reservations import bridge_of


async def assert_all_refused(agent, cause):
    for method in ("GET", "PUT", "DELETE"):
        reply = await agent.request(method, "/api/serve/applications/", json={"applications": []})
        assert reply.status == 501
        assert cause in reply.text
        assert 'pip install "ray[serve]"' in reply.text
    assert (await agent.get("/remora/v1/snapshot"))["serve"] == {
        "running": False,
        "applications": [],
    }
    assert bridge_of(agent) is None


async def test_without_ray(agent):
    await assert_all_refused(agent, "Serve needs a Ray cluster")


async def test_with_a_ray_that_lacks_serve(minimal_ray, start_agent):
    agent = await minimal_ray.start_agent(start_agent)

    await assert_all_refused(agent, f"Serve is not installed for {minimal_ray.python}")
