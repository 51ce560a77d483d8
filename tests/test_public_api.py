"""Pins the names and signatures that plugins rely on, so that none changes unnoticed.

After a deliberate change, run `python tests/test_public_api.py` and read the diff. A line that
went away or changed breaks someone's plugin, and calls for a new `API_VERSION`.
"""

import ast
import importlib
import re
from pathlib import Path

from remora.api import provisional

PINNED = Path(__file__).with_name("public_api.txt")
HOOKS = "remora.api.hookspecs"


def public_api():
    """Read from the source, which unlike a signature's repr is the same on every Python."""
    lines = []
    for module in ("remora", "remora.api", "remora.testing"):
        lines.append(f"# {module}")
        for name in sorted(importlib.import_module(module).__all__):
            lines += outline(definition(module, name))
    lines.append(f"# {HOOKS}")
    for node in parse(HOOKS).body:
        lines += outline(node) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else ()
    return "\n".join(lines) + "\n"


def parse(module):
    return ast.parse(Path(importlib.import_module(module).__file__).read_text())


def definition(module, name):
    tree = parse(module)
    for node in tree.body:
        if name_of(node) == name:
            return node
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    source = next(node for node in imports if name in (alias.name for alias in node.names))
    return definition(source.module, name)


def name_of(node):
    match node:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return getattr(node, "name", None)


def outline(node):
    """Return a definition's lines without bodies, docstrings, private and provisional members."""
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return [ast.unparse(node)]
    members = node.body if isinstance(node, ast.ClassDef) else []
    node.body = [ast.Pass()]
    heading = " ".join(ast.unparse(node).splitlines()[:-1]).removesuffix(":")
    public = (member for member in members if is_public(member))
    return [heading, *(f"    {line}" for member in public for line in outline(member))]


def is_public(member):
    name = name_of(member)
    if name is None or re.search(r"^@provisional$|^\w+: Provisional\[", ast.unparse(member), re.M):
        return False
    return not name.startswith("_") or name.endswith("_")


def test_the_public_api_is_as_pinned():
    assert public_api() == PINNED.read_text(), __doc__


def test_nothing_that_is_pinned_is_typed_with_a_provisional_name():
    assert re.findall(rf"\b(?:{'|'.join(provisional.__all__)})\b", public_api()) == []


if __name__ == "__main__":
    PINNED.write_text(public_api())
