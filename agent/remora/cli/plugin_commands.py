"""The subcommands that plugins bring. One plugin's fault costs only its own commands."""

from collections.abc import Iterable, Iterator
from importlib.metadata import EntryPoint

import click

from remora.api import PluginError
from remora.discovery import call_hook, describe, find_plugins_preferring, gives_way


def plugin_commands(
    reserved: Iterable[str], problems: dict[str, str], likely: str = ""
) -> Iterator[click.Command]:
    """Yield the plugins' commands, and note by plugin why any is left out.

    Plugins load only as they are reached. One of ours named `likely` goes early, because it
    probably has the command of that name, and ours do not clash with each other.
    """
    holders = dict.fromkeys(reserved, "Remora itself")
    for entry in find_plugins_preferring(likely):
        try:
            commands = _commands_of(entry)
        except (Exception, SystemExit) as error:
            problems[entry.name] = f"did not load: {describe(error)}"
            continue
        for command in commands:
            name = str(command.name)
            if not (holder := holders.get(name)):
                holders[name] = f"the plugin {entry.name!r}"
                yield command
            elif not gives_way(entry):
                problems[entry.name] = f"has the command {name!r}, which is taken by {holder}."


def _commands_of(entry: EntryPoint) -> list[click.Command]:
    commands = [command for answer in call_hook(entry, "cli_commands") for command in answer]
    if not all(isinstance(command, click.Command) and command.name for command in commands):
        raise PluginError("its cli_commands returned something that is not a click command")
    return commands
