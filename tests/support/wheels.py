"""The project as users get it: a wheel, installed offline into an environment of its own."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.packages import project_of

PROJECT = Path(__file__).parents[2]
PYTHONS = ("3.11", "3.12", "3.13")

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "remora-tests"
_SOURCES = (
    *("setup.cfg", "pyproject.toml", "MANIFEST.in", "README.md"),
    *("agent", "plugins/remora_plugins", "packaging", "systemd"),
)


def offline_variables():
    """Return an environment in which pip installs from the wheelhouse and from nowhere else."""
    wheelhouse = _CACHE / "wheelhouse"
    assert wheelhouse.is_dir(), f"{wheelhouse} is missing; run `make wheelhouse`"
    foreign = ("PIP_", "PYTHON", "RAY_", "REMORA_", "VIRTUAL_ENV")
    return {k: v for k, v in os.environ.items() if not k.startswith(foreign)} | {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_FIND_LINKS": str(wheelhouse),
        "PIP_NO_INDEX": "1",
    }


def run_offline(*command, cwd=None):
    """Run a command that must succeed, and return its standard output."""
    done = subprocess.run(
        command,
        env=offline_variables(),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def copy_project(target):
    """Copy what a build reads, because a build writes beside its sources."""
    target.mkdir(parents=True)
    for name in _SOURCES:
        if (PROJECT / name).is_dir():
            leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info")
            shutil.copytree(PROJECT / name, target / name, symlinks=True, ignore=leftovers)
        elif (PROJECT / name).exists():
            shutil.copy(PROJECT / name, target / name)
    return target


def project_wheel(tmp_path_factory):
    """Return the project's wheel. The first caller in a test run builds it, whatever its worker."""
    run_directory = tmp_path_factory.getbasetemp()
    if os.environ.get("PYTEST_XDIST_WORKER"):
        run_directory = run_directory.parent
    built = run_directory / "project-wheel"
    with open(run_directory / "project-wheel.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(built.glob("*.whl")):
            source = copy_project(tmp_path_factory.mktemp("wheel") / "source")
            run_offline(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", built, source)
    return next(built.glob("*.whl"))


def editable_from_git(directory, name):
    """Return the requirement for a new repository, whose module is imported from pip's clone."""
    backend = f"""
import os, zipfile

def build_editable(directory, *_, **__):
    wheel, info = "{name}-1-py3-none-any.whl", "{name}-1.dist-info"
    with zipfile.ZipFile(os.path.join(directory, wheel), "w") as files:
        files.writestr("{name}.pth", os.getcwd())
        files.writestr(info + "/METADATA", "Metadata-Version: 2.1\\nName: {name}\\nVersion: 1")
        files.writestr(info + "/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        files.writestr(info + "/RECORD", "")
    return wheel
"""
    files = project_of(name) | {"backend.py": backend, f"{name}.py": "print('from git')"}
    (repository := directory / "repo").mkdir()
    for file, text in files.items():
        (repository / file).write_text(text)
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm first"
    subprocess.run(commit, shell=True, check=True, cwd=repository)
    return f"-e git+file://{repository}#egg={name}"


class Environment:
    """A fresh virtual environment. It has no pip of its own unless asked, which saves seconds."""

    def __init__(self, directory, version=PYTHONS[0], *, with_pip=False):
        base = _CACHE / "pythons" / version
        assert base.exists(), f"{base} is missing; run `make wheelhouse`"
        options = [] if with_pip else ["--without-pip"]
        run_offline(base.resolve(), "-m", "venv", *options, directory)
        self.directory = directory
        self.bin = directory / "bin"
        self.python = self.bin / "python"
        self.site_packages = directory / "lib" / f"python{version}" / "site-packages"

    def pip(self, *arguments):
        return run_offline(sys.executable, "-m", "pip", "--python", self.python, *arguments)

    def install(self, *requirements):
        """Install wheels, directories or URLs. For an extra, pass `f"{wheel}[testing]"`."""
        self.pip("install", "--no-index", "--no-compile", *requirements)

    def variables(self):
        """Return the variables of a shell in which this environment is active."""
        active = {"PATH": f"{self.bin}:{os.environ['PATH']}", "VIRTUAL_ENV": str(self.directory)}
        return offline_variables() | active

    def run(self, program, *arguments, cwd=None):
        """Run one of its programs, outside the checkout. It must succeed."""
        return run_offline(self.bin / program, *arguments, cwd=cwd or self.directory)
