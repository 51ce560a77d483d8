"""`remora plugin`: start a plugin, and see those that are installed."""

import contextlib
import logging
import os
import sys
from pathlib import Path

import click
import msgspec

from remora.api import json_option, print_fields, print_json, print_table
from remora.cli import command_problems
from remora.cli.scaffold import write_plugin


class Installed(msgspec.Struct, kw_only=True):
    name: str
    state: str
    distribution: str | None
    version: str | None
    hooks: list[str]
    problem: str | None


@click.group()
def plugin() -> None:
    """Write and list plugins."""


@plugin.command()
@click.argument("name")
def new(name: str) -> None:
    """Write the folder NAME: an installable plugin with a test."""
    write_plugin(name)
    click.echo(f"Wrote {name}/. Install it beside Remora, and run its test:")
    click.echo(f"  pip install --editable './{name}[testing]'\n  pytest {name}")


@plugin.command("list")
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="REMORA_CONFIG",
    metavar="FILE",
    help="The agent's TOML file, which may add plugins or switch them off.",
)
@json_option
def list_plugins(config: Path | None, as_json: bool) -> None:
    """List the plugins installed here, and whether each loads.

    This needs no agent. `remora status` shows how they fare in one that runs.
    """
    # A plugin may print when it is imported, and our output may be for a script.
    with contextlib.redirect_stdout(sys.stderr):
        found = _load_all(config)
    if as_json:
        print_json(found)
    else:
        print_table(
            ["PLUGIN", "STATE", "PACKAGE", "VERSION"],
            ([each.name, each.state, each.distribution, each.version] for each in found),
        )
        for each in found:
            if each.problem:
                print_fields({each.name: each.problem})


def _load_all(config: Path | None) -> list[Installed]:
    from remora.host.config import Config
    from remora.host.http.routes import own_routes
    from remora.host.plugins.registry import Registry

    logging.disable()  # We print each problem ourselves.
    registry = Registry(Config(config, os.environ, {}), list(own_routes), strict=False)
    of_commands = {name: f"it {problem}" for name, problem in command_problems().items()}
    return [
        Installed(
            name=name,
            state="ok" if each.state == "running" else each.state,
            distribution=each.distribution,
            version=each.version,
            hooks=sorted(each.hooks),
            problem=of_commands.get(name) if each.state == "running" else each.status().last_error,
        )
        for name, each in registry.plugins.items()
    ]
