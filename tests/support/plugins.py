"""Writing small plugins inside a test."""

import textwrap

_PREAMBLE = """
import asyncio, contextlib, sys, threading, time
import click
from aiohttp import web
from remora.api import *
from remora.api.provisional import *

REMORA_API = 1
table = Routes()

@hookimpl(specname="routes")
def routes_of_the_table():
    return table

async def hang():
    await asyncio.Event().wait()

async def hang_stubbornly():
    while True:
        try:
            await hang()
        except asyncio.CancelledError:
            pass
"""


def write_plugins(directory, **sources):
    """Return the `plugins` argument of `start_agent`. Each source follows the preamble above."""
    paths = {name: directory / f"plugin_{name}.py" for name in sources}
    for name, source in sources.items():
        paths[name].write_text(_PREAMBLE + textwrap.dedent(source))
    return paths


async def assert_the_rest_serves(agent):
    assert await agent.run("echo fine") == "fine\n"
    plugins = (await agent.get("/remora/v1/status"))["plugins"]
    built_in = [plugin for plugin in plugins if plugin["distribution"] == "remora-agent"]
    assert built_in
    assert [p for p in built_in if p["state"] == "failed" or p["last_error"]] == []


async def assert_named(agent, causes, state):
    """Check that each plugin has `state`, and its cause in its last error."""
    plugins = {p["name"]: p for p in (await agent.get("/remora/v1/status"))["plugins"]}
    for name, cause in causes.items():
        assert cause in (plugins[name]["last_error"] or ""), plugins[name]
        assert plugins[name]["state"] == state, plugins[name]
