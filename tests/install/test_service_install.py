"""`remora service install`, in a temporary home. tests/systemd covers root and a real systemd."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

PROGRAM = Path(sys.executable).with_name("remora")


class Home:
    """A home whose only `systemctl` notes how it is called."""

    def __init__(self, path):
        self.path = path
        self.config = path / ".config/remora/agent.toml"
        self.unit = path / ".config/systemd/user/remora.service"
        self.systemctl = path / "bin/systemctl"
        self.systemctl.parent.mkdir()
        self.systemctl.write_text('#!/bin/sh\necho "$@" >>$HOME/calls\n[ "$2" != "$FAIL" ]\n')
        self.systemctl.chmod(0o755)

    def install(self, *flags, **variables):
        return subprocess.run(
            [PROGRAM, "service", "install", "--user", *flags],
            env={"HOME": self.path, "PATH": self.systemctl.parent, **variables},
            capture_output=True,
            text=True,
        )

    def write(self, path, data):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def settings(self):
        return tomllib.loads(self.config.read_text())

    def files(self):
        return {path for path in self.path.rglob("*") if path.is_file()} - {self.systemctl}


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def test_it_writes_the_unit_that_a_dry_run_prints_and_starts_it(home):
    printed = home.install("--dry-run").stdout
    assert not home.files()

    assert home.install().returncode == 0
    assert home.unit.read_text() == printed
    assert f"\nExecStart={PROGRAM} agent --config {home.config}\n" in printed
    assert (home.path / "calls").read_text().splitlines()[:3] == [
        "--user daemon-reload",
        "--user enable remora.service",
        "--user restart remora.service",
    ]


def test_a_password_goes_only_to_a_private_file(home):
    flags = ["--gcs-address", 'redis://:pa"ss\\é@127.0.0.1:1/0']
    runs = [home.install(*flags, *more, RAY_AUTH_TOKEN="shared") for more in (["--dry-run"], [])]

    assert home.settings()["gcs_address"] == flags[1]
    assert home.config.stat().st_mode & 0o777 == 0o600
    assert 'pa"ss' not in "".join(run.stdout + run.stderr for run in runs) + home.unit.read_text()


def test_the_service_gets_the_token_and_the_python_of_this_shell(home):
    python = home.systemctl.with_name("python")
    python.symlink_to(sys.executable)
    home.install(RAY_AUTH_TOKEN="first")
    home.install(RAY_AUTH_TOKEN="second")

    token = Path(home.settings()["token_file"])
    assert (token.read_text(), token.stat().st_mode & 0o777) == ("second\n", 0o600)
    assert token.with_name("token.previous").read_text() == "first\n"
    assert home.settings()["ray_python"] == str(python)


def test_rays_token_file_is_used_where_it_is(home):
    home.write(home.path / ".ray/auth_token", b"shared")
    assert home.install("--gcs-address", "127.0.0.1:1").returncode == 0
    assert home.settings() == {"gcs_address": "127.0.0.1:1", "jobs": {}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_installing_again_keeps_the_operators_config(home, encoding):
    text = '# Mine.\r\nlisten = "127.0.0.1:1"\r\n[jobs]\r\nmax_running = 2 # Few.\r\n'
    home.write(home.config, text.encode(encoding))
    home.install()
    assert home.config.read_bytes() == text.encode(encoding)

    home.install("--listen", "127.0.0.1:2", "--no-auth")
    assert home.config.read_text() == (
        'auth = false\n# Mine.\nlisten = "127.0.0.1:2"\n[jobs]\nmax_running = 2 # Few.\n'
    )


@pytest.mark.parametrize(
    "text", [None, "[jobs]\nmax_running = 2", "[ray_metrics]\nport = 1\n[logs]"]
)
def test_the_agent_is_set_to_listen_for_metrics_before_ray_starts(home, text):
    if text:
        home.write(home.config, text.encode())
    home.install("--ray-metrics-port", "8266", "--ray-unit", "ray-head.service")

    before = tomllib.loads(text or "[jobs]")
    assert home.settings() == before | {"ray_metrics": {"port": 8266}}
    [drop_in] = home.unit.with_name("remora.service.d").iterdir()
    assert drop_in.read_text().endswith("[Unit]\nBefore=ray-head.service\n")
    assert "such as ray.service" in home.install("--ray-unit", "ray\nUser=root").stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [('listen = """\n127.0.0.1:1"""\n', "edit that file by hand"), ("listen =", "not valid TOML")],
)
def test_a_config_that_cannot_be_edited_is_left_alone(home, text, cause):
    home.write(home.config, text.encode())
    assert cause in home.install("--listen", "127.0.0.1:2").stderr
    assert (home.files(), home.config.read_text()) == ({home.config}, text)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--gcs-address", "127.0.0.1:1"], "no token was found"),
        (["--gcs-address", "head"], "'--gcs-address': it must be HOST:PORT"),
        (["--listen", "8265"], "'--listen': it must be HOST:PORT"),
        (["--ray-python", "/nowhere/python"], "is not an executable"),
        (["--run-as", "ray"], "with --user it runs as you"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(home, flags, cause):
    done = home.install(*flags)
    assert done.returncode
    assert cause in done.stderr
    assert not home.files()


async def test_a_dry_run_refuses_a_user_that_does_not_exist(agent):
    done = await agent.cli("service", "install", "--dry-run", "--run-as", "no-such-user")
    assert (done.returncode, done.stdout) == (1, "")
    assert "there is no such user" in done.stderr


def test_a_service_that_does_not_start_is_an_error(home):
    done = home.install(FAIL="restart")
    assert done.returncode == 1
    assert "`remora doctor` and `journalctl --user -u remora` say why" in done.stderr


def test_without_systemd_it_writes_the_files_only_if_asked(home):
    home.systemctl.unlink()
    assert "systemctl was not found" in home.install().stderr
    assert not home.files()

    assert home.install("--no-start").returncode == 0
    assert home.files() == {home.config, home.unit}


def test_doctor_checks_a_users_service_where_systemd_run_has_no_bus(home):
    assert home.install("--listen", "127.0.0.1:0").returncode == 0
    home.systemctl.with_name("systemd-run").symlink_to("/bin/false")

    variables = {"HOME": home.path, "PATH": home.systemctl.parent}
    done = subprocess.run([PROGRAM, "doctor"], env=variables, capture_output=True, text=True)

    assert (done.returncode, "127.0.0.1:0 is free" in done.stdout) == (0, True)
    assert "no user D-Bus" in done.stderr
