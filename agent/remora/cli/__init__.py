"""The `remora` command. Each subcommand is imported only when it is used."""

import importlib
from typing import Any

import click

import remora
from remora.api import ConfigError, RemoraError, redact_urls

EXIT_BAD_CONFIG = 78

_BUILT_IN = {
    "agent": "remora.cli.agent:agent",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_BUILT_IN)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _BUILT_IN:
            return None
        module, _, name = _BUILT_IN[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(module), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RemoraError as error:
            click.echo(f"remora: {redact_urls(str(error))}", err=True)
            ctx.exit(EXIT_BAD_CONFIG if isinstance(error, ConfigError) else 1)


@click.group("remora", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(remora.__version__, prog_name="remora")
def main() -> None:
    """Run Ray jobs through a small per-node agent."""
