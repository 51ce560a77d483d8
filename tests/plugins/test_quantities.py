"""A plugin hands its settings' `Duration` and `Size` on as they are."""

from support.plugins import write_plugins

PLUGIN = """
    LIMITS = {"wait": Duration.parse("1.5s"), "room": Size.parse("2KiB")}

    @table.get("/limits")
    async def limits(agent, request=None):
        return LIMITS

    @hookimpl
    def snapshot_sections():
        return [Section("limits", limits)]

    @hookimpl
    async def node_report():
        return LIMITS
"""


async def test_durations_and_sizes_are_numbers_in_json(start_agent, tmp_path):
    agent = await start_agent(plugins=write_plugins(tmp_path, limits=PLUGIN))
    numbers = {"wait": 1.5, "room": 2048}

    assert await agent.get("/limits") == numbers
    assert await agent.section("limits") == numbers
    [node] = (await agent.get("/remora/v1/snapshot"))["nodes"]
    assert node["reports"]["limits"] == numbers
