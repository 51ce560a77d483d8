"""The import-linter contracts in pyproject.toml hold, and notice what they are there to notice."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.wheels import PROJECT, copy_project


def lint_imports(project):
    path = os.pathsep.join([str(project / "agent"), str(project / "plugins")])
    return subprocess.run(
        [Path(sys.executable).with_name("lint-imports"), "--no-cache"],
        cwd=project,
        env=os.environ | {"PYTHONPATH": path, "COLUMNS": "200"},
        capture_output=True,
        text=True,
    )


def test_built_ins_import_only_the_api_and_never_each_other():
    done = lint_imports(PROJECT)

    assert done.returncode == 0, done.stdout + done.stderr


def test_each_forbidden_import_breaks_a_contract(tmp_path):
    project = copy_project(tmp_path / "project")
    imports = [
        ("plugins/remora_plugins/logs", "remora.host.config"),
        ("plugins/remora_plugins/logs", "remora.tokens"),
        ("plugins/remora_plugins/logs", "remora.api.journal"),
        ("plugins/remora_plugins/logs", "remora_plugins.jobs.repository"),
        ("agent/remora/host", "remora_plugins.health"),
        ("agent/remora/api", "remora.host.errors"),
    ]
    for number, (package, module) in enumerate(imports):
        (project / package / f"intruder{number}.py").write_text(f"import {module}\n")

    done = lint_imports(project)

    assert done.returncode == 1
    for number, (_, module) in enumerate(imports):
        assert re.search(rf"intruder{number} ->\s+{module}", done.stdout), done.stdout
