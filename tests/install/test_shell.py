"""`--version`, and completion as a shell asks for it."""

import importlib.metadata
import os
import subprocess
import sys

import pytest


def bash(script):
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_version_is_that_of_the_distribution():
    version = importlib.metadata.version("remora-agent")
    assert bash("remora --version") == f"remora, version {version}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("doc", "doctor"),
        ("service in", "install"),
        ("service install --dry", "--dry-run"),
        ("agent --gcs", "--gcs-address"),
        ("job sub", "submit"),
    ],
)
def test_bash_completes_commands_and_flags(typed, offered):
    script = f"""
        eval "$(_REMORA_COMPLETE=bash_source remora)"
        COMP_WORDS=(remora {typed}) COMP_CWORD={len(typed.split())}
        _remora_completion remora
        echo "${{COMPREPLY[@]}}"
    """
    assert bash(script) == f"{offered}\n"


@pytest.mark.parametrize(("shell", "hook"), [("zsh", "#compdef remora"), ("fish", "complete ")])
def test_other_shells_get_a_script(shell, hook):
    assert hook in bash(f"_REMORA_COMPLETE={shell}_source remora")
