"""The flags that describe a job, for every command that submits one."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from remora.api.commands import Command
from remora.client.files import read_mapping
from remora.model.validation import Duration, Size, convert

_AMOUNTS = ("num_cpus", "num_gpus", "memory", "resources", "label_selector")
_NUMBERS = (
    "priority",
    "active_deadline_seconds",
    "backoff_limit",
    "delete_after_seconds",
    "start_timeout_seconds",
)
_SWITCHES = {
    "anywhere": ("remora/placement", "any"),
    "no_keep_files": ("remora/keep-files", "false"),
    "no_after_files": ("remora/after-files", "false"),
}


def _json_flag(name: str, shape: Any, help: str) -> Callable[[Any], Any]:
    def parse(text: str) -> Any:
        try:
            return msgspec.json.decode(text, type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise click.BadParameter(f"{error}.".replace("`", "")) from None

    return click.option(name, type=parse, metavar="JSON", help=help)


def _duration_flag(*names: str, help: str) -> Callable[[Any], Any]:
    return click.option(*names, type=Duration.parse, metavar="DURATION", help=help)


def _amount(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < float("inf"):
            return float(text)
    raise click.BadParameter(f"{text!r} is not a number from 0 up.")


def _size(text: str) -> int:
    return int(Size.parse(text))


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise click.BadParameter("expected NAME=VALUE.")  # The text may be a secret.
    return name, value


_OPTIONS = [
    click.option("-a", "--array", metavar="INDICES", help="Run it once for each index: 0-99%4."),
    click.option("--working-dir", metavar="PATH|URI", help="A directory or archive to run in."),
    click.option(
        "--runtime-env",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="The runtime environment, in YAML or JSON.",
    ),
    _json_flag("--runtime-env-json", dict[str, Any], "The runtime environment itself."),
    click.option(
        "--env", type=_variable, multiple=True, metavar="NAME=VALUE", help="A variable. May repeat."
    ),
    _json_flag("--metadata-json", dict[str, str], "Keys and values to keep with the job."),
    click.option("--entrypoint-num-cpus", type=_amount, metavar="N", help="CPUs to reserve."),
    click.option("--entrypoint-num-gpus", type=_amount, metavar="N", help="GPUs to reserve."),
    click.option("--entrypoint-memory", type=_size, metavar="SIZE", help="Memory to reserve."),
    _json_flag("--entrypoint-resources", dict[str, float], "Custom resources to reserve."),
    _json_flag("--entrypoint-label-selector", dict[str, str], "Labels that the node must have."),
    click.option("--anywhere", is_flag=True, help="Run on whichever node has room first."),
    click.option("--after", multiple=True, metavar="ID,...", help="Start once these succeed."),
    click.option("--after-any", multiple=True, metavar="ID,...", help="Start once these end."),
    click.option("--no-after-files", is_flag=True, help="Do not fetch the files of those jobs."),
    _duration_flag(
        "--start-timeout-seconds",
        "--start-timeout",
        help="Fail the job if it waits this long in the queue; 0 never does.",
    ),
    click.option("--priority", type=int, metavar="N", help="Higher leaves the queue first [0]."),
    _duration_flag(
        "--active-deadline-seconds", "--deadline", help="End and fail the job after this long."
    ),
    click.option(
        "--backoff-limit", "--retries", type=int, metavar="N", help="Retries on failure [0]."
    ),
    _duration_flag(
        "--delete-after-seconds",
        "--delete-after",
        help="Remove the job, its log and its files this long after its end.",
    ),
    click.option(
        "--no-keep-files", is_flag=True, help="Remove the job's directory after each attempt."
    ),
]


def job_options(command: Command) -> Command:
    """Add the flags of `remora job submit` that describe a job. They arrive as `fields`.

    That is a dict of the fields of a `JobRequest` that were given, with nothing uploaded yet.
    """

    @functools.wraps(command)
    def collect(*positional: Any, **flags: Any) -> Any:
        fields = {f"entrypoint_{name}": flags.pop(f"entrypoint_{name}") for name in _AMOUNTS}
        fields |= {"runtime_env": _take_runtime_env(flags), "metadata": _take_metadata(flags)}
        given = {name: value for name, value in fields.items() if value is not None}
        return command(*positional, fields=given, **flags)

    for option in reversed(_OPTIONS):
        option(collect)
    return collect


def _take_runtime_env(flags: dict[str, Any]) -> dict[str, Any] | None:
    file, written = flags.pop("runtime_env"), flags.pop("runtime_env_json")
    if file and written is not None:
        raise click.UsageError("Give either --runtime-env or --runtime-env-json, not both.")
    environment = read_mapping(file, "the runtime_env") if file else dict(written or {})
    if (working_dir := flags.pop("working_dir")) is not None:
        environment["working_dir"] = working_dir
    if variables := dict(flags.pop("env")):
        earlier = convert(environment.get("env_vars") or {}, dict[str, Any], "The env_vars")
        environment["env_vars"] = earlier | variables
    return environment or None


def _take_metadata(flags: dict[str, Any]) -> dict[str, str]:
    texts = {name: _number(flags.pop(name)) for name in _NUMBERS} | {"array": flags.pop("array")}
    for name in ("after", "after_any"):
        ids = flags.pop(name)
        texts[name] = ",".join(ids) if ids else None
    keys = {f"remora/{name.replace('_', '-')}": text for name, text in texts.items()}
    keys |= dict(pair for name, pair in _SWITCHES.items() if flags.pop(name))
    return dict(flags.pop("metadata_json") or {}) | {k: v for k, v in keys.items() if v is not None}


def _number(number: float | None) -> str | None:
    """Write a number with no exponent and no needless zeros."""
    if number is None:
        return None
    return str(number) if isinstance(number, int) else f"{number:f}".rstrip("0").rstrip(".")
