"""The `remora` command. Each subcommand is imported only when it is used."""

import atexit
import gc
import importlib
from typing import Any

import click

import remora
from remora.api import ConfigError, RemoraError, print_notice
from remora.api.provisional import suggestion

EXIT_BAD_CONFIG = 78

_BUILT_IN = {
    "agent": "remora.cli.agent:agent",
    "doctor": "remora.cli.doctor:doctor",
    "drain": "remora.cli.node:drain",
    "job": "remora.cli.job:job",
    "nodes": "remora.cli.node:nodes",
    "plugin": "remora.cli.plugin:plugin",
    "service": "remora.cli.service:service",
    "snapshot": "remora.cli.snapshot:snapshot",
    "status": "remora.cli.node:status",
}


class _Commands(click.Group):
    """`commands` holds those of the plugins, once they have been asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        self._load_plugins(ctx)
        return sorted({*_BUILT_IN, *self.commands})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _BUILT_IN:
            module, _, name = _BUILT_IN[cmd_name].partition(":")
            command: click.Command = getattr(importlib.import_module(module), name)
            return command
        if cmd_name not in self.commands:
            self._load_plugins(ctx, until=cmd_name)
        if cmd_name not in self.commands and not ctx.resilient_parsing and cmd_name[:1] != "-":
            hint = suggestion(cmd_name, [*_BUILT_IN, *self.commands])
            ctx.fail(f"There is no command {cmd_name!r}{hint}")
        return self.commands.get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RemoraError as error:
            print_notice(f"remora: {error}")
            ctx.exit(EXIT_BAD_CONFIG if isinstance(error, ConfigError) else 1)

    def _load_plugins(self, ctx: click.Context, until: str = "") -> None:
        from remora.cli.plugin_commands import plugin_commands

        problems: dict[str, str] = {}
        for command in plugin_commands(_BUILT_IN, problems, likely=until):
            self.add_command(command)
            if command.name == until:
                return
        for plugin, problem in () if ctx.resilient_parsing else problems.items():
            print_notice(f"remora: The plugin {plugin!r} {problem}")


def command_problems() -> dict[str, str]:
    """Return why a plugin's commands are missing, by plugin."""
    from remora.cli.plugin_commands import plugin_commands

    problems: dict[str, str] = {}
    list(plugin_commands(_BUILT_IN, problems))
    return problems


@click.group("remora", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(remora.__version__, prog_name="remora")
def main() -> None:
    """Run Ray jobs through a small per-node agent."""
    # Skip the garbage collection at exit, which would walk every loaded module.
    atexit.register(gc.freeze)
