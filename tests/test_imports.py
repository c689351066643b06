"""Imports point one way, as docs/architecture.md has it."""

import ast
from pathlib import Path

import pytest

import torchshims

PACKAGE = Path(torchshims.__file__).parent
MAY_IMPORT = {
    "core": {"core"},
    "capture": {"core", "capture"},
    "guards": {"core", "capture", "guards"},
    "flow": {"core", "capture", "guards", "flow"},
    "shims": {"core", "capture", "shims"},
    "verifier": {"core", "capture", "verifier"},
}


def imports(source):
    """Each name that the source takes from this package, as its parts after `torchshims`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            assert not getattr(node, "level", 0), "imports are absolute"
            start = node.module + "." if isinstance(node, ast.ImportFrom) else ""
            names = [(start + alias.name).split(".") for alias in node.names]
            yield from (name[1:] for name in names if name[0] == "torchshims")


def is_allowed(module, name):
    layer, *place = module
    if layer not in MAY_IMPORT:
        return layer in ("cli", "__main__") or name[:1] != ["cli"]
    if module == ("shims", "table") and name in (["guards"], ["flow"]):  # It lists them with the shims.
        return True
    if module == ("shims", "numbers", "static") and name[:1] == ["guards"]:  # Its repair is a guard.
        return True
    if not name or name[0] not in MAY_IMPORT[layer]:
        return False
    if (layer, name[0]) != ("shims", "shims") or place in (["table"], ["early"]):
        return True
    # Within its subject, a shim takes its own parts and private helpers.
    return name[1] == place[0] and (name[2].startswith("_") or name[2] == place[1])


def test_every_import_is_allowed():
    found = [
        (path.relative_to(PACKAGE).with_suffix("").parts, name)
        for path in PACKAGE.rglob("*.py")
        for name in imports(path.read_text(encoding="utf-8"))
    ]
    assert len(found) > 100
    assert not [each for each in found if not is_allowed(*each)]


def test_no_modules_import_each_other_in_a_circle():
    """A package's `__init__` may import its own parts, which Python loads after it anyway."""
    files = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")}
    needs = {
        module: {part for name in imports(path.read_text(encoding="utf-8")) for part in (tuple(name), tuple(name[:-1]))}
        for module, path in files.items()
        if module[0] in ("capture", "guards", "shims")
    }
    assert len(needs) > 100
    while needs:
        free = [module for module, needed in needs.items() if needed.isdisjoint(needs)]
        assert free, sorted(needs)
        needs = {module: needed for module, needed in needs.items() if module not in free}


@pytest.mark.parametrize(
    "module, source",
    [
        ("core/patches", "from torchshims.capture import tracing"),
        ("capture/graphs", "def f():\n import torchshims.shims"),
        ("verifier/trial", "from torchshims.shims.table import SHIMS"),
        ("shims/bools/bool_trace", "import torchshims"),
        ("shims/bools/bool_trace", "from torchshims.shims.bools import bool_script"),
        ("shims/packed/pad_length", "from torchshims.shims.bools import _scalars"),
        ("guards/traced", "from torchshims.shims import packed"),
        ("capture/run", "from torchshims.guards import words"),
        ("__init__", "from torchshims import cli"),
    ],
)
def test_the_rule_refuses(module, source):
    (name,) = imports(source)
    assert not is_allowed(module.split("/"), name)
