"""Archives as people make them, and as nobody should."""

import io
import os
import random
import stat
import struct
import subprocess
import tarfile
import zipfile
import zlib

import pytest

from remora_plugins.runtime_env.programs.pack import pack
from remora_plugins.runtime_env.programs.unpack import Refused, unpack
from support.packages import cached, failure, tar_of, upload, zip_of

SEEDS = range(int(os.environ.get("ARCHIVE_SEEDS", "300")))


def unpacked(directory, content, layout="strip", max_bytes=10**6, max_entries=1000):
    entry = directory / "entry"
    entry.mkdir(parents=True)
    (directory / "archive").write_bytes(content)
    unpack(directory / "archive", entry, layout, max_bytes, max_entries)
    return entry / "files"


def contents(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def zip_with_raw_names(members, system):
    """Write names as bytes without the UTF-8 flag, which zipfile will not do by itself."""
    buffer = io.BytesIO()
    stand_ins = {name: chr(65 + number) * len(name) for number, name in enumerate(members)}
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, extra in members.items():
            member = zipfile.ZipInfo(stand_ins[name])
            member.create_system, member.extra = system, extra
            archive.writestr(member, b"" if name.endswith((b"/", b"\\")) else b"x")
    content = buffer.getvalue()
    for name, stand_in in stand_ins.items():
        content = content.replace(stand_in.encode(), name)
    return content


def test_finder_archives_lose_their_litter_and_keep_their_names(tmp_path):
    names = ["project/", "project/données.txt", "__MACOSX/project/._données.txt", ".DS_Store"]
    content = zip_with_raw_names({name.encode(): b"" for name in names}, system=3)
    assert contents(unpacked(tmp_path / "zip", content)) == {"données.txt": b"x"}

    content = tar_of({"./._project": "", "./project/a": "x"})
    assert contents(unpacked(tmp_path / "tar", content)) == {"a": b"x"}


def test_windows_archives_get_directories_and_their_names(tmp_path):
    legacy, real = "project\\данные".encode("cp866"), "project\\данные".encode()
    unicode_path = struct.pack("<HHBI", 0x7075, 5 + len(real), 1, zlib.crc32(legacy)) + real
    members = {
        b"project\\src\\": b"",
        "project\\src\\café".encode("cp437"): b"",
        legacy: unicode_path,
    }

    root = unpacked(tmp_path, zip_with_raw_names(members, system=0))

    assert contents(root) == {"src/café": b"x", "данные": b"x"}


@pytest.mark.parametrize("prefix", ["", "project-main/"], ids=["plain", "as a code host does"])
@pytest.mark.parametrize("format", ["zip", "tar.gz", "tar"])
def test_git_archive_keeps_execute_bits_links_and_names(tmp_path, format, prefix):
    repository = tmp_path / "repository"
    (repository / "bin").mkdir(parents=True)
    (repository / "bin/run").write_text("#!/bin/sh")
    (repository / "bin/run").chmod(0o755)
    (repository / "数据.txt").write_text("data")
    (repository / "bin/link").symlink_to("../数据.txt")
    script = (
        f"git init -q; git add .; git archive --format={format} --prefix={prefix} $(git write-tree)"
    )

    root = unpacked(tmp_path, subprocess.check_output(script, shell=True, cwd=repository))

    assert contents(root) == {"bin/run": b"#!/bin/sh", "数据.txt": b"data", "bin/link": b"data"}
    assert (root / "bin/link").is_symlink()
    modes = [stat.S_IMODE((root / name).stat().st_mode) for name in ("bin/run", "数据.txt")]
    assert modes == [0o755, 0o644]


def random_files(rng):
    parts = ["a", "b c", "é", "日本", ".hidden", "-x", "d.d"]
    paths = {
        "/".join(rng.choices(parts, k=rng.randint(1, 3))) + ".f" for _ in range(rng.randint(1, 8))
    }
    files = {path: rng.randbytes(rng.randint(0, 3000)) for path in sorted(paths)}
    executable = [path for path in files if rng.random() < 0.3]
    compression = rng.choice(["zip", "gz", "xz", "bz2"])
    if compression == "zip":
        return files, executable, zip_of(files, executable)
    return files, executable, tar_of(files, compression, executable)


def test_any_tree_survives_unpacking_and_packing_for_workers(tmp_path):
    for seed in SEEDS[:100]:
        files, executable, content = random_files(random.Random(seed))
        first = unpacked(tmp_path / f"{seed}", content, "keep")
        pack(first, tmp_path / "packed", 10**6, 1000)
        second = unpacked(tmp_path / f"{seed}-again", (tmp_path / "packed").read_bytes(), "keep")

        assert contents(first) == contents(second) == files, seed
        assert [name for name in files if (second / name).stat().st_mode & 0o100] == executable, (
            seed
        )


def test_any_damage_is_refused_or_changes_no_content(tmp_path):
    refused = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        files, _, content = random_files(rng)
        at = rng.randrange(len(content))
        rest = (
            b""
            if rng.random() < 0.3
            else bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]
        )
        try:
            root = unpacked(tmp_path / str(seed), content[:at] + rest, "keep")
        except Refused:
            refused += 1
        else:
            assert contents(root) == files, seed
    assert refused > len(SEEDS) / 2


def random_tangle(rng, outside):
    def path():
        start = rng.choice(["", "", "", "", "", "/", f"{outside}/"])
        parts = ["a", "a", "b", "b", "..", ".", "files", "canary"]
        return start + "/".join(rng.choices(parts, k=rng.randint(1, 3)))

    kinds = [
        tarfile.REGTYPE,
        tarfile.DIRTYPE,
        tarfile.LNKTYPE,
        tarfile.FIFOTYPE,
        *[tarfile.SYMTYPE] * 4,
    ]
    members = {path(): (rng.choice(kinds), path()) for _ in range(rng.randint(1, 8))}
    buffer = io.BytesIO()
    if rng.random() < 0.5:
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, (kind, destination) in members.items():
                member = zipfile.ZipInfo(name)
                member.external_attr = (0o120777 if kind == tarfile.SYMTYPE else 0o104755) << 16
                archive.writestr(member, destination)
    else:
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, (kind, destination) in members.items():
                member = tarfile.TarInfo(name)
                member.type, member.linkname, member.mode = kind, destination, 0o4755
                archive.addfile(member)
    return buffer.getvalue()


def test_no_tangle_of_names_and_links_reaches_outside(tmp_path):
    links = 0
    for seed in SEEDS:
        rng, outside = random.Random(seed), tmp_path / str(seed) / "deep/down"
        outside.mkdir(parents=True)
        (outside / "canary").write_text("untouched")
        root = outside / "entry/files"
        try:
            unpacked(outside, random_tangle(rng, outside), rng.choice(["keep", "strip"]))
        except Refused:
            assert not root.exists(), seed
        around = {
            p.name
            for p in (tmp_path / str(seed)).rglob("*")
            if not {"files", "unpacking"} & {*p.parent.parts}
        }
        assert around <= {
            "deep",
            "down",
            "canary",
            "archive",
            "entry",
            "files",
            "plain",
            "unpacking",
        }, seed
        assert (outside / "canary").read_text() == "untouched", seed
        # Under another name, as in a job's copy, a link that goes out and back in would show.
        copy = root.rename(root.with_name("copy")) if root.exists() else root
        for path in copy.rglob("*"):
            links += path.is_symlink()
            assert os.path.commonpath([os.path.realpath(path), copy]) == str(copy), seed
            assert not path.lstat().st_mode & stat.S_ISUID, seed
            assert not path.is_fifo(), seed
            assert not path.is_file() or path.read_bytes() != b"untouched", seed
    assert links > len(SEEDS) / 10


async def test_a_bad_archive_fails_the_job_by_name_and_leaves_nothing(start_agent):
    agent = await start_agent(config="[runtime_env]\nmax_unpacked_size = 10000\nmax_entries = 5")
    cases = {
        "cut.zip": (zip_of({"a": "text"})[:-10], "corrupt"),
        "cut.tar.gz": (tar_of({"a": "text"})[:-4], "corrupt"),
        "empty.zip": (b"", "not a zip or tar archive"),
        "login.zip": (b"<!DOCTYPE html>", "a web page"),
        "large.zip": (zip_of({"a": bytes(10001)}), "more than 10000 bytes (max_unpacked_size)"),
        "large.tar.xz": (tar_of({"a": bytes(6000), "b": bytes(6000)}, "xz"), "max_unpacked_size"),
        "many.zip": (zip_of(dict.fromkeys("abcdef", "")), "more than 5 entries (max_entries)"),
        "deep.tar.gz": (tar_of({"a/b/c/d/e/f/g": ""}), "max_entries"),
    }
    for name, (content, cause) in cases.items():
        message = await failure(agent, {"working_dir": await upload(agent, content, name)})
        assert f"gcs://{name}" in message
        assert cause in message
    assert {entry["kind"] for entry in await cached(agent)} == {"upload"}
    assert len(list((agent.state_dir / "cache").iterdir())) == len(cases)


async def test_the_log_names_entries_that_were_left_out(agent):
    content = tar_of({"../up": "", "kept": ""}, links={"out": "/etc"})

    log = await agent.run(
        "ls", runtime_env={"working_dir": await upload(agent, content, "a.tar.gz")}
    )

    assert log.endswith(": '../up', 'out'\nkept\n")
