"""A plugin that lets a test call the functions of script.py."""

from pathlib import Path

from remora.api import Bridge, Route, hookimpl, time_limit

REMORA_API = 1


@time_limit(None)
async def call(agent, request):
    script, function = (
        Path(__file__).resolve().with_name("script.py"),
        request.match_info["function"],
    )
    return [await agent.require(Bridge).call(script, function, **await request.json())]


@hookimpl
def routes():
    return [Route("POST", "/call/{function}", call)]
