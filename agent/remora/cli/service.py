"""`remora service`: the agent under systemd."""

import os
import re
import shutil

import click

from remora.api import RemoraError
from remora.api.provisional import split_address


def _address(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    # Which URLs lead to a store is for the agent's plugins to say.
    if value is not None and not (option.name == "gcs_address" and "://" in value):
        try:
            split_address(value)
        except ValueError:
            example = "10.0.0.1:6379" if option.name == "gcs_address" else "0.0.0.0:8265"
            raise click.BadParameter(f"it must be HOST:PORT, such as {example}.") from None
    return value


def _program(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value is None:
        return None
    if found := shutil.which(os.path.expanduser(value)):
        return os.path.abspath(found)
    raise click.BadParameter(f"{value!r} is not an executable.")


def _unit(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value is not None and not re.fullmatch(r"[\w:.@\\-]+\.(service|target)", value, re.ASCII):
        raise click.BadParameter("it must be a unit's name, such as ray.service.")
    return value


@click.group()
def service() -> None:
    """Run the agent under systemd."""


@service.command()
@click.option("--user", "per_user", is_flag=True, help="Install for your own systemd; no root.")
@click.option("--run-as", metavar="USER", help="The user who runs Ray [remora].")
@click.option("--gcs-address", metavar="ADDR", callback=_address, help="HOST:PORT, or redis://.")
@click.option("--listen", metavar="HOST:PORT", callback=_address, help="Where to serve.")
@click.option("--ray-python", metavar="PATH", callback=_program, help="The jobs' `python`.")
@click.option(
    "--ray-metrics-port",
    metavar="PORT",
    type=click.IntRange(1, 65535),
    help="Ray's --dashboard-agent-grpc-port.",
)
@click.option("--ray-unit", metavar="UNIT", callback=_unit, help="Ray's unit, to start before it.")
@click.option("--no-auth", is_flag=True, help="Ask for no token: any caller gets a shell.")
@click.option("--no-start", is_flag=True, help="Only write the files, as when building an image.")
@click.option("--dry-run", is_flag=True, help="Print the unit, and change nothing.")
def install(
    per_user: bool,
    run_as: str | None,
    ray_metrics_port: int | None,
    ray_unit: str | None,
    no_auth: bool,
    no_start: bool,
    dry_run: bool,
    **flags: str | None,
) -> None:
    """Write the unit, a config file and the token, then enable and start the service.

    Run it again after an upgrade, or to change a setting. It keeps the rest of the config file
    and the state, and running jobs carry on.
    """
    from remora.service import accounts, unit
    from remora.service.install import Installer
    from remora.service.layout import Layout, own_program

    if per_user and run_as:
        raise click.UsageError("--run-as is for the system's service; with --user it runs as you.")
    layout = Layout(per_user)
    settings: dict[str, str | int] = {key: value for key, value in flags.items() if value}
    if ray_metrics_port:
        settings["ray_metrics.port"] = ray_metrics_port
    if no_auth:
        settings["auth"] = False

    if dry_run:
        if run_as:
            accounts.require_user(run_as)
        click.echo(unit.render(layout, own_program()), nl=False)
        if settings:
            click.echo(f"Would set {', '.join(settings)} in {layout.config}.", err=True)
        if run_as:
            click.echo(f"Would set User={run_as} in {layout.user_drop_in}.", err=True)
        if ray_unit:
            click.echo(f"Would set Before={ray_unit} in {layout.order_drop_in}.", err=True)
        return

    if not (no_start or shutil.which("systemctl")):
        raise RemoraError("systemctl was not found; without systemd, run `remora agent` itself.")
    installer = Installer(layout, click.echo)
    try:
        installer.write_files(settings, run_as, ray_unit)
    except OSError as error:
        raise RemoraError(f"cannot install the service: {error}.") from None
    if no_start:
        return
    installer.start()
    if per_user:
        click.echo("To keep it and its jobs running after you log out: loginctl enable-linger")
    else:
        click.echo(f"Clients need the token: export RAY_AUTH_TOKEN_PATH={layout.token}")
