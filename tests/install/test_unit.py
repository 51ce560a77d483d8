"""The unit and the config file in systemd/, and the units that are made from them."""

import itertools
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from remora.host.config import Config
from remora.host.plugins.registry import Registry
from support.wheels import PROJECT

UNIT = (PROJECT / "systemd/remora.service").read_text()
PROGRAM = Path(sys.executable).with_name("remora")


def settings_of(unit):
    return dict(re.findall(r"^(\w+)=(.*)$", unit, re.MULTILINE))


def dry_run(program, *flags, **variables):
    command = [program, "service", "install", "--dry-run", *flags]
    return subprocess.check_output(command, env=os.environ | variables, text=True)


def complaints(directory, unit, *flags):
    """systemd-analyze exits with 0 after a line that it ignores, so its output is the verdict."""
    (directory / "remora.service").write_text(unit)
    done = subprocess.run(
        ["systemd-analyze", "verify", *flags, directory / "remora.service"],
        env=os.environ | {"XDG_RUNTIME_DIR": str(directory)},
        capture_output=True,
        text=True,
    )
    about_ours = [line for line in done.stderr.splitlines() if "remora.service" in line]
    return about_ours or done.returncode


@pytest.mark.parametrize("flags", [[], ["--user"]], ids=["system", "user"])
@pytest.mark.parametrize("directory", ["plain", "100% a $HOME"])
def test_systemd_accepts_the_unit(tmp_path, flags, directory):
    program = tmp_path / directory / "remora"
    program.parent.mkdir()
    program.symlink_to(PROGRAM)
    unit = dry_run(program, *flags, XDG_CONFIG_HOME=str(program.parent))
    assert not complaints(tmp_path, unit, *flags)


@pytest.mark.parametrize("typo", [("KillMode=", "KilMode="), ("/remora agent", "/gone agent")])
def test_systemd_would_notice_a_typo(tmp_path, typo):
    assert complaints(tmp_path, dry_run(PROGRAM).replace(*typo))


def test_the_installed_unit_is_the_shipped_one_but_for_the_program():
    assert dry_run(PROGRAM) == UNIT.replace("/usr/bin/remora", str(PROGRAM))


@pytest.mark.parametrize("flags", [[], ["--user"]], ids=["system", "user"])
def test_the_unit_lets_jobs_outlive_the_agent(flags):
    settings = settings_of(dry_run(PROGRAM, *flags))
    needed = {
        "Type": "notify",
        "KillMode": "process",
        "OOMPolicy": "continue",
        "Restart": "always",
        "RestartPreventExitStatus": "78",
    }
    assert needed.items() <= settings.items()
    assert int(settings["WatchdogSec"]) > 0
    assert not {"PrivateTmp", "PrivateDevices", "DynamicUser", "RemoveIPC"} & settings.keys()
    for name in ("User", "StateDirectory", "LoadCredential"):
        assert (name in settings) == (not flags)


def test_each_line_of_the_unit_has_its_reason():
    for above, line in itertools.pairwise(UNIT.splitlines()):
        if settings_of(line):
            assert above.startswith("#") or line.startswith("After="), line


def test_the_config_file_sets_nothing_and_its_examples_are_valid(tmp_path):
    text = (PROJECT / "systemd/agent.toml").read_text()
    assert tomllib.loads(text) == {"jobs": {}}

    (tmp_path / "agent.toml").write_text(re.sub(r"^# (?=\w+ = |\[)", "", text, flags=re.MULTILINE))
    config = Config(tmp_path / "agent.toml", {}, {})
    assert config.agent.node_name == "worker-1"
    assert Registry(config, []).plugins["jobs"].state == "running"
