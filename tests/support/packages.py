"""Archives and wheels made on the spot, and the calls that tests make about them."""

import hashlib
import io
import tarfile
import zipfile


def zip_of(files, executable=()):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100755 if name in executable else 0o100644) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def tar_of(files, compression="gz", executable=(), links=None):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, destination in (links or {}).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, destination
            archive.addfile(member)
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755 if name in executable else 0o644
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def wheel_of(name, source="", version="1.0", requires=()):
    """Return the file name and the content of a wheel with one module."""
    info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {r}" for r in requires), ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    return f"{name}-{version}-py3-none-any.whl", zip_of(files)


def write_wheel(directory, *arguments, **options):
    name, content = wheel_of(*arguments, **options)
    directory.mkdir(exist_ok=True)
    (directory / name).write_bytes(content)
    return directory / name


def package_name(content, extension=".zip"):
    return f"_ray_pkg_{hashlib.sha1(content).hexdigest()}{extension}"


async def upload(agent, content, name=None):
    """Upload an archive, or a zip of a dict of files, and return its URI."""
    content = zip_of(content) if isinstance(content, dict) else content
    name = name or package_name(content)
    reply = await agent.request("PUT", f"/api/packages/gcs/{name}", data=io.BytesIO(content))
    assert (reply.status, reply.body) == (200, b""), reply.text
    return f"gcs://{name}"


async def stored(agent):
    """Return the URIs in the store, without adding a reference to any."""
    return [package["uri"] for package in await agent.get("/remora/v1/packages")]


async def cached(agent, kind=None):
    entries = (await agent.get("/remora/v1/cache"))["entries"]
    return [entry for entry in entries if kind in (None, entry["kind"])]


async def failure(agent, runtime_env):
    """Submit a job whose setup must fail, and return the message."""
    job = await agent.wait_until(await agent.submit("true", runtime_env=runtime_env), "FAILED")
    assert job["error_type"] == "RUNTIME_ENV_SETUP_FAILURE"
    assert "Traceback" not in agent.output
    return job["message"]


def project_of(name, build=""):
    """Return the files of a source project that needs no build tool. `build` runs in its build."""
    wheel, content = wheel_of(name, "print('built')")
    backend = f"""
import os, pathlib, time

def build_wheel(directory, *_, **__):
    {build or "pass"}
    pathlib.Path("left-by-the-build").touch()
    pathlib.Path(directory, {wheel!r}).write_bytes({content!r})
    return {wheel!r}
"""
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    project = f'[project]\nname = "{name}"\nversion = "1.0"\n'
    return {"pyproject.toml": system + project, "backend.py": backend}


def conda_environment(prefix, python):
    """Lay out what conda leaves on disk, around an interpreter that exists."""
    for directory in ("conda-meta", "bin", "etc/conda/activate.d"):
        (prefix / directory).mkdir(parents=True)
    (prefix / "conda-meta/state").write_text('{"env_vars": {"FROM_STATE": "state"}}')
    (prefix / "etc/conda/activate.d/tool.sh").write_text('export ACTIVATED="$CONDA_PREFIX"')
    (prefix / "bin/python").write_text(f'#!/bin/sh\nSTARTED_BY=conda exec {python} "$@"\n')
    (prefix / "bin/python").chmod(0o755)
    return prefix
