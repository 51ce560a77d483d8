"""Which files an upload has, against what Ray's own packaging code puts into its zip."""

import json
import random

import pytest

from remora.api import BadRequest
from remora.client import packing
from support.ray import run_in

_FILES = [
    *("a.log", "b.log", "main.py", ".env", "#x", "!x", "a b", "[a]", "é.txt", "^", "a-b"),
    *("build/a.log", "build/x.py", "build/deep/b.log", "src/a.log", "src/main.py"),
    *("src/build/a.log", "src/build/x.py", "src/data/.keep", "data/build", "data/x/y/z.csv"),
]
_EMPTY = ["empty", "src/logs"]
_GLOBS = [
    *("*", "**", "?", ".*", "*.*", "*.log", "*.py", "a.log", "?.log", "b*d", "a**g", "é*", "a b"),
    *("build", "src", "data", "deep", "empty", "logs", "x", "y", ".", "..", "[a"),
    *("[ab].log", "[!a].log", "[^a]", "[a-c]*", "[]a]*", "a[-x]b", r"\[a\]", r"a\ b", r"\#x"),
    *(r"\!x", "#x", r"\*", r"*\.log", "[[]a]"),
]
_PACK_WITH_RAY = """
import json, pathlib, sys, zipfile
from ray._private.runtime_env.packaging import create_package

answers, target = [], pathlib.Path("package.zip")
for root, rules, excludes in json.loads(pathlib.Path("cases.json").read_text()):
    for name, text in rules.items():
        pathlib.Path(root, name).write_text(text)
    create_package(root, target, include_gitignore=True, excludes=excludes)
    answers.append(sorted(zipfile.ZipFile(target).namelist()))
    target.unlink()
print(json.dumps(answers))
"""


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "code"
    for name in _FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    for name in _EMPTY:
        (root / name).mkdir()
    return root


def packed(root, rules, excludes=()):
    for name, text in rules.items():
        (root / name).write_text(text)
    return sorted(member.name for member in packing.members(root, excludes))


def random_patterns(chance, most):
    def pattern():
        path = "/".join(chance.choices(_GLOBS, k=chance.choice([1, 1, 1, 2, 2, 3])))
        start = chance.choice(["", "", "!"]) + chance.choice(["", "", "", "/", "**/"])
        return chance.choice(["", "", " "]) + start + path + chance.choice(["", "", "/", "/*", " "])

    return [pattern() for _ in range(chance.randint(0, most))]


async def test_random_rules_choose_the_same_files_as_in_ray(tree, tmp_path):
    chance, cases = random.Random(1), []
    for _ in range(600):
        # The last pattern keeps Ray from excluding the top directory itself.
        top = [[*random_patterns(chance, most), "!/."] for most in (8, 2, 2)]
        rules = {".gitignore": top[0], ".rayignore": top[1]}
        rules["src/.gitignore"] = random_patterns(chance, 3)
        cases.append((str(tree), {name: "\n".join(text) for name, text in rules.items()}, top[2]))
    (tmp_path / "cases.json").write_text(json.dumps(cases))

    rays = await run_in("minimal", "python", "-c", _PACK_WITH_RAY, cwd=tmp_path)

    assert rays.returncode == 0, rays.stderr
    answers = json.loads(rays.stdout)
    assert len(set(map(tuple, answers))) > 200
    for (_, rules, excludes), expected in zip(cases, answers, strict=True):
        assert packed(tree, rules, excludes) == expected, (rules, excludes)


@pytest.mark.parametrize(
    ("rules", "logs"),
    [
        ("*.log !a.log build/", ["a.log", "src/a.log"]),
        ("*.log build/ !a.log", ["a.log", "build/a.log", "src/a.log", "src/build/a.log"]),
        ("*.log build !a.log", ["a.log", "src/a.log"]),
        ("*.log !build", []),
        ("* !a.log", ["a.log"]),
    ],
)
def test_the_last_pattern_that_matches_a_file_decides(tree, rules, logs):
    names = packed(tree, {".gitignore": rules.replace(" ", "\n")})

    assert [name for name in names if name.endswith(".log")] == logs


def test_a_tree_that_is_ignored_whole_is_not_read(tree):
    rules = {".gitignore": "!a.log\nbuild/", "build/.gitignore": "[z-a]"}
    assert "build/a.log" not in packed(tree, rules)

    with pytest.raises(BadRequest, match=r"build/\.gitignore has a bad pattern, '\[z-a\]'"):
        packed(tree, {".gitignore": ""})
