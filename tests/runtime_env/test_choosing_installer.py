"""Which requirements and settings are left to pip, without running either installer."""

import pytest

from remora_plugins.runtime_env.python import pip_settings, uv_for_pip, uv_result
from remora_plugins.runtime_env.python.requirements import Requirements, logical_lines

HASH = f"--hash=sha256:{'0' * 64}"
INDEX = "https://index.test/simple"


@pytest.fixture
def translate(tmp_path):
    def translate(lines=("tool",), options=(), conf=None, files=None, **variables):
        (tmp_path / "wheels").mkdir(exist_ok=True)
        for name, text in {"pip.conf": conf or "", **(files or {})}.items():
            (tmp_path / name).write_text(text)
        env = {"HOME": str(tmp_path), "PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), **variables}
        settings = pip_settings.configured(env, str(tmp_path / "prefix"))
        found = Requirements(logical_lines(lines), list(options), env, tmp_path)
        for name in ("find-links", "constraint"):
            found.note(f"--{name}", settings.get(name, ()))
        return found, uv_for_pip.translate(found, settings)

    return translate


@pytest.fixture(autouse=True)
def no_files_of_the_machines(monkeypatch, tmp_path):
    every = pip_settings._files
    monkeypatch.setattr(
        pip_settings, "_files", lambda *given: (p for p in every(*given) if p[:5] != "/etc/")
    )


@pytest.mark.parametrize(
    "line",
    [
        "Tool.kit[a, b] >= 1.0, != 1.5.*, <2 ; python_version >= '3.9' and os_name == \"posix\"",
        "tool==2.0rc1",
        "torch==2.1.0+cpu",
        f"tool==1.0 \\\n  {HASH} \\\n  {HASH}",
        "./wheels/tool-1.0-py3-none-any.whl",
        "tool @ https://user:secret@files.test/tool-1.0-py3-none-any.whl",
    ],
)
def test_names_and_wheels_go_to_uv(translate, line):
    _, plan = translate([line])
    assert ("--require-hashes" in plan.arguments) == ("--hash" in line)


@pytest.mark.parametrize(
    "given",
    [
        *(
            {"lines": ["other", line]}
            for line in (
                "-e git+file:///repo#egg=mine",
                "tool @ git+https://git.test/tool",
                ".",
                "tool.tar.gz",
                "tool>=1.0a1",
                "tool===1",
                "tool; platform_release > '5'",
                "tool --config-settings=a=b",
                "https://files.test/tool-1.0-py3-none-any.whl#sha256=00",
                "-r https://files.test/r.txt",
                "--pre",
                "--no-binary tool",
                f"--extra-index-url {INDEX}",
                f"--extra-index-url {INDEX}/more --index-url {INDEX}",
                "-f wheels",
                "--no-index -f wheels -f .",
                "-i http://index.test/simple",
            )
        ),
        {"lines": ["-r a.txt"], "files": {"a.txt": "-r b.txt", "b.txt": "--prefer-binary"}},
        {"lines": ["-r a.txt"], "files": {"a.txt": "tool==$V"}, "V": "1"},
        {"options": ["--upgrade"]},
        {"options": ["--only-binary", "tool"]},
        {"conf": "[global]\nproxy = http://proxy.test"},
        {"conf": "[install]\nclient-cert = /me.pem"},
        {"conf": "[global]\nkeyring-provider = subprocess"},
        {"conf": "[global]\ntimeout = soon"},
        {"conf": "[global]\nno-index = perhaps"},
        {"conf": f"index-url = {INDEX}"},
        {"conf": f"\ufeff[global]\nindex-url = {INDEX}"},
        {"PIP_CONFIG_FILE": "relative.conf"},
        {"PIP_AN_OPTION_OF_NEXT_YEAR": "1"},
        {"PIP_INDEX_URL": INDEX, "files": {".netrc": "machine index.test login me password p"}},
        {"REQUESTS_CA_BUNDLE": "/etc"},
    ],
    ids=str,
)
def test_anything_else_is_left_to_pip(translate, given):
    assert translate(**given)[1] is None


@pytest.mark.parametrize(
    "given",
    [
        {"conf": f"[global]\nindex_url = {INDEX}", "PIP_INDEX_URL": ""},
        {"conf": f"[install]\nindex-url: {INDEX}\n[global]\nindex-url = https://other.test"},
        {"PIP_INDEX_URL": INDEX, "files": {".netrc": "machine other.test login me password p"}},
        {"PIP_INDEX_URL": "https://other.test", "options": ["-i", INDEX]},
        {"PIP_EXTRA_INDEX_URL": "https://other.test", "lines": [f"-i {INDEX}", "tool"]},
        {"PIP_INDEX_URL": INDEX, "PIP_FIND_LINKS": "/nowhere", "PIP_NO_INDEX": "off"},
    ],
    ids=str,
)
def test_uv_is_given_the_index_that_pip_would_use(translate, given):
    _, plan = translate(**given)
    assert plan.variables["UV_INDEX_URL"] == INDEX
    assert plan.arguments == ["--no-config"]


def test_uv_is_given_the_content_of_included_files(translate):
    files = {"a.txt": "-c c.txt\none\n-r b\\ b", "b b": "two==${V}", "c.txt": "one<2", "d": "x<3"}

    found, plan = translate(["-r a.txt"], files=files, V="2", PIP_CONSTRAINT="d")

    assert plan is not None
    assert (found.packages, found.constraints) == (["one", "two==2"], ["one<2", "x<3"])


@pytest.mark.parametrize(
    ("wanted", "is_admitted"),
    [
        *((text, True) for text in (">=3.8,<4", "~=3.9", "==3.11.*", "!=3.0.*, <=3.11.2", ">3.11")),
        *((text, False) for text in ("<3.11", "<=3.11", "~=3.10.0", "!=3.11.*", "==3.11", "3")),
    ],
)
def test_a_package_for_another_python_is_noticed(tmp_path, wanted, is_admitted):
    installed_by_uv(tmp_path, "tool", f"Requires-Python: {wanted}")

    assert (uv_result.difference_from_pip(tmp_path, (3, 11, 2)) is None) == is_admitted


@pytest.mark.parametrize(
    ("metadata", "record", "reason"),
    [
        ("Requires-Dist: gui==2.0rc1", "cv/__init__.py,sha256=a,1", None),
        ("Requires-Dist: absent>=2.0rc1", "", None),
        ("Requires-Dist: gui>=2.0rc1", "", "pre-releases"),
        ("Requires-Dist: gui>=1.*", "", "not valid"),
        ("", "cv/__init__.py,sha256=b,1", "both have cv/__init__.py"),
        ("", "cv/__init__.py,,", "both have cv/__init__.py"),
    ],
)
def test_what_pip_might_install_otherwise_is_noticed(tmp_path, metadata, record, reason):
    installed_by_uv(tmp_path, "gui", record="cv/__init__.py,sha256=a,1")
    installed_by_uv(tmp_path, "fork", metadata, record)

    found = uv_result.difference_from_pip(tmp_path, (3, 11, 2))

    assert reason in found if reason else found is None


def installed_by_uv(site, name, metadata="", record=""):
    (info := site / f"{name}-1.0.dist-info").mkdir()
    (info / "INSTALLER").write_text("uv")
    (info / "METADATA").write_text(f"Name: {name}\n{metadata}\n")
    (info / "RECORD").write_text(f"{record}\n")
