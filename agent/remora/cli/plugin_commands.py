"""The subcommands that plugins bring. One plugin's fault costs only its own commands."""

from collections.abc import Iterator
from importlib.metadata import EntryPoint

import click

from remora.api import PluginError
from remora.discovery import ask_plugin, describe, likeliest_first


def plugin_commands(problems: list[str], likely: str = "") -> Iterator[tuple[str, click.Command]]:
    """Yield each plugin's name with each of its commands, and note why any plugin has none.

    Plugins load only as they are reached. One of ours named `likely` goes first, because it
    probably has the command of that name, and ours do not clash with each other.
    """
    for entry in likeliest_first(likely):
        try:
            commands = _commands_of(entry)
        except (Exception, SystemExit) as error:
            problems.append(f"The plugin {entry.name!r} did not load: {describe(error)}")
        else:
            yield from ((entry.name, command) for command in commands)


def _commands_of(entry: EntryPoint) -> list[click.Command]:
    commands = [command for answer in ask_plugin(entry, "cli_commands") for command in answer]
    if not all(isinstance(command, click.Command) and command.name for command in commands):
        raise PluginError("its cli_commands returned something that is not a click command")
    return commands
