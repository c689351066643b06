"""Every Python block of the docs runs, and the output that it shows is true. CONTRIBUTING.md has the conventions."""

import ast
import contextlib
import importlib.util
import io
import logging
import re
import sys
import types

import pytest
import torch

import torchshims
from tests.docs import pages
from tests.support import torch_in
from torchshims.cli import block

PREAMBLE = {"torch": torch, "torchshims": torchshims}
SNIPPET = re.compile(
    r"(?:^<!-- needs (?P<needs>[^\n]*) -->\n+)?^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<shown>.*?)^```\n)?",
    re.M | re.S,
)
SNIPPETS = {
    f"{pages.name(page)}-{number}": found
    for page in pages.PAGES
    for number, found in enumerate(SNIPPET.finditer(pages.read(page)), 1)
}


def lacking(code, needs):
    """What the block needs and cannot get here. Most show `verify` or followed numbers, which need torch 1.9."""
    needs = re.findall(r"[\w.]+", needs)
    release = needs[needs.index("torch") + 1] if "torch" in needs else "1.9"
    packages = {*re.findall(r"^(?:import|from) (\w+)", code, re.M), *filter(str.isidentifier, needs)}
    missing = sorted(package for package in packages if importlib.util.find_spec(package) is None)
    return missing if torch_in(release) else [f"torch {release}", *missing]


def execute(code, shown, module):
    """One statement at a time, as a comment speaks of its own."""
    lines, statements, printed = code.splitlines(), ast.parse(code).body, io.StringIO()
    ends = [statement.lineno - 1 for statement in statements[1:]] + [len(lines)]
    for statement, end in zip(statements, ends):
        source = "\n".join(lines[statement.lineno - 1 : end])
        comment = "".join(re.findall(r"\S  +# (.*)", source)[-1:])
        alone = ast.parse("")
        alone.body = [statement]
        compiled, start = compile(alone, module.__file__, "exec"), printed.tell()
        if re.match(r"raises$|\w*Error: ", comment):
            with pytest.raises(Exception) as raised:
                exec(compiled, vars(module))
            said = f"{raised.type.__name__}: {raised.value}"
            assert comment == "raises" or pages.is_quoted(comment, said), said
            printed.write(said)
        else:
            with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
                exec(compiled, vars(module))
            said = printed.getvalue()[start:]
            assert not source.startswith("print(") or pages.is_quoted(comment, said), said
    assert pages.is_quoted(shown, printed.getvalue()), printed.getvalue()


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a block as the file model.py, since torch and the guards read its source."""

    def run(code, shown=""):
        module, file = types.ModuleType("model"), tmp_path / "model.py"
        file.write_text(code, encoding="utf-8")
        vars(module).update(PREAMBLE, __file__=str(file))
        monkeypatch.setitem(sys.modules, "model", module)
        execute(code, shown, module)

    log = logging.getLogger("torchshims")
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.chdir(tmp_path)
    yield run
    log.setLevel(logging.NOTSET)
    sys.modules.pop("torchshims.auto", None)  # or `status` would take it for an activation


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_snippet(name, run):
    code, shown, needs = (SNIPPETS[name][part] or "" for part in ("code", "shown", "needs"))
    if lacking(code, needs):
        pytest.skip(f"needs {', '.join(lacking(code, needs))}")
    run(code, shown)


def test_no_block_is_missed():
    fences = [fence for page in pages.PAGES for fence in re.findall(r"``` *py", pages.read(page), re.I)]
    assert len(fences) == len(SNIPPETS) > 0


@pytest.mark.parametrize(
    "code, shown",
    [("print(1)  # 2\n", ""), ("print(1)\n", "2"), ("1 + 1  # raises\n", ""), ("[][0]  # KeyError: ...\n", "")],
)
def test_a_false_output_is_found(code, shown, run):
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        run(code, shown)


def test_what_a_block_lacks():
    code = "import json\nfrom not_installed.models import net\n"
    assert lacking(code, "torch 99.0, pytest, nor_this") == ["torch 99.0", "nor_this", "not_installed"]
    assert lacking("import json\n", "torch 1.0") == []


def test_the_activation_block_is_the_real_one():
    assert f"```python\n{block.add(None).decode()}```" in pages.read("docs/activation.md")
