"""`remora doctor`: check this node's set-up."""

import logging
import sys
from typing import Any

import click

from remora.cli.agent import agent_options, load_config

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@agent_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def doctor(as_json: bool, **flags: Any) -> None:
    """Check the config, port, state directory, token, store, Ray interpreter and Ray's metrics.

    It changes nothing, says how to mend what it finds, and exits with 1 if there is a problem.
    Give it the flags that you give `remora agent`. With none, it checks the installed service
    if there is one: your own, or the system's if you are root.
    """
    import asyncio

    import msgspec

    from remora.doctor import run_checks

    if not any(flags.values()):
        _check_service_if_installed(as_json)
    # The findings say what the agent's code would log.
    logging.disable()
    findings = asyncio.run(run_checks(lambda: load_config(**flags)))
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(findings)))
    else:
        for check, finding in findings.items():
            verdict = click.style(f"{finding.verdict:<8}", fg=_COLOURS.get(finding.verdict))
            click.echo(f"{verdict} {check:<7} {finding.detail}")
            if finding.mend:
                click.echo(f"{'':<16} {finding.mend}")
    sys.exit(int(any(finding.verdict == "problem" for finding in findings.values())))


def _check_service_if_installed(as_json: bool) -> None:
    from remora.service.as_service import installed_service, run_as_service
    from remora.service.layout import Layout

    if layout := installed_service():
        click.echo(f"Checking the service, with {layout.config}.", err=True)
        sys.exit(run_as_service(layout, ["doctor", *["--json"] * as_json]))
    if Layout(per_user=False).directory.exists():
        click.echo(
            "Checking `remora agent` as you would run it. Root checks the service.", err=True
        )
