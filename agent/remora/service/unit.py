"""The unit for one installation: systemd/remora.service, with its paths filled in."""

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files

from remora.service.layout import Layout

_SYSTEM_ONLY = (
    *("Wants", "After", "User", "SupplementaryGroups"),
    # A user's token and state stay where `remora agent` has them. Before systemd 254, a user's
    # StateDirectory would even be the directory of the config file.
    *("LoadCredential", "StateDirectory", "StateDirectoryMode"),
)
_SETTING = re.compile(r"^(\w+)=(.*)$", re.MULTILINE)


def render(layout: Layout, program: Sequence[str]) -> str:
    command = [*program, "agent", "--config", str(layout.config)]
    values = {
        "ExecStart": " ".join([_quoted(command[0]), *map(_quoted_argument, command[1:])]),
        "EnvironmentFile": f"-{layout.environment}".replace("%", "%%"),
    }
    paragraphs = files("remora.service").joinpath("remora.service").read_text().split("\n\n")
    if layout.per_user:
        values["WantedBy"] = "default.target"
        paragraphs = [text for text in paragraphs if not _is_system_only(text)]
    return _with_values("\n\n".join(paragraphs), values)


def user_drop_in(user: str) -> str:
    return f"# Written by `remora service install --run-as`.\n[Service]\nUser={user}\n"


def order_drop_in(ray_unit: str) -> str:
    """Not a line of the unit: where an operator starts us after Ray, that would be a cycle."""
    return f"# Written by `remora service install --ray-unit`.\n[Unit]\nBefore={ray_unit}\n"


def _is_system_only(paragraph: str) -> bool:
    return any(name in _SYSTEM_ONLY for name, _ in _SETTING.findall(paragraph))


def _with_values(unit: str, values: Mapping[str, str]) -> str:
    return _SETTING.sub(lambda line: f"{line[1]}={values.get(line[1], line[2])}", unit)


def _quoted_argument(word: str) -> str:
    """systemd expands variables in the arguments, though not in the program's path."""
    return _quoted(word.replace("$", "$$"))


def _quoted(word: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%").replace("\n", r"\n")
    return escaped if re.fullmatch(r"[\w/.+-]+", word) else f'"{escaped}"'
