"""Giving a command of the CLI the standard flags, and a client."""

import functools
from collections.abc import Callable
from typing import Any

import click
import msgspec

import remora
from remora.api.terminal import print_notice, print_progress
from remora.model.validation import Duration

Command = Callable[..., Any]

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def _headers(text: str) -> dict[str, str]:
    try:
        return msgspec.json.decode(text or "{}", type=dict[str, str])
    except (msgspec.DecodeError, UnicodeError):
        # The text is not quoted back, because it probably holds a token.
        raise click.BadParameter('expected JSON such as {"Name": "value"}.') from None


_CONNECTION_OPTIONS = [
    click.option(
        "--address",
        metavar="URL",
        help="The agent [REMORA_ADDRESS, RAY_API_SERVER_ADDRESS, RAY_ADDRESS, this machine's].",
    ),
    click.option(
        "--headers",
        type=_headers,
        metavar="JSON",
        envvar="RAY_JOB_HEADERS",
        help="Further HTTP headers [RAY_JOB_HEADERS].",
    ),
    click.option(
        "--verify",
        default="true",
        metavar="BOOL|PATH",
        envvar="REMORA_VERIFY",
        help="Whether to check the agent's certificate, or the authorities to trust [true].",
    ),
    click.option(
        "--patience",
        type=Duration.parse,
        default="5m",
        metavar="DURATION",
        envvar="REMORA_PATIENCE",
        help="How long to wait for an agent that went away in mid-command [5m].",
    ),
]


def pass_client(command: Command) -> Command:
    """Add `--address` and the other connection flags, and pass a `Client` as first argument.

    Put it directly above the function, below click's own decorators.
    """

    @functools.wraps(command)
    def connect(
        *, address: str | None, headers: Any, verify: str, patience: float, **arguments: Any
    ) -> Any:
        client = remora.Client(
            address,
            headers=headers,
            verify=_BOOLEANS.get(verify.lower(), verify),
            patience=patience,
            notify=print_notice,
            progress=print_progress,
        )
        return command(client, **arguments)

    for option in reversed(_CONNECTION_OPTIONS):
        option(connect)
    return connect


def json_option(command: Command) -> Command:
    """Add `--json`, which arrives as the argument `as_json`."""
    return click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")(command)
