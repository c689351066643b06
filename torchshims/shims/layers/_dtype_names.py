"""Tells whether an int in compiled code is a dtype in Python. A name that merely sounds like one may be a size."""

from __future__ import annotations

import ast
import functools
import linecache
import re

import torch

from torchshims.capture import scripting
from torchshims.core import places
from torchshims.core.aliases import Graph, Module, Node, Passed, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

_MARKER = re.compile(r"^( *~+) <--- HERE\n", re.MULTILINE)
_ONE_NAME = re.compile(r"\s*\(\s*((?:\w+\s*\.\s*)*)(\w+)\s*,?\s*\)")


class _Attributes:
    def __init__(self) -> None:
        self.dtypes: dict[str, list[str]] = {}  # the names that hold one, by the module's compiled type


def note_attributes(patches: Patches) -> None:
    """A swap. Without it, modules that hold a dtype and a size under one name would share their graph."""
    from torch.jit import _recursive

    def set_apart(call: Call, module: Module, *args: object, **kwargs: object) -> object:
        builder = call.unchanged()
        for name in _dtypes_of(module):
            builder.add_ignored_attribute(f"{name} is a dtype")  # types that differ in these are not shared
        return builder

    def note(call: Call, nn_module: Module, concrete_type: Passed, *args: object, **kwargs: object) -> object:
        scripting.COMPILER.run().state(_Attributes).dtypes[str(concrete_type.jit_type)] = _dtypes_of(nn_module)
        return call.unchanged()

    patches.prepare(_recursive, "infer_concrete_type_builder", set_apart)
    patches.prepare(_recursive, "create_script_module_impl", note)


def _dtypes_of(module: Module) -> list[str]:
    return [name for name, value in vars(module).items() if type(value) is torch.dtype]


def is_dtype(graph: Graph, view: Node, argument: Value) -> bool:
    """For the one argument of a call of `view`."""
    source = argument.node()
    if source.kind() == "prim::dtype":
        return True
    if source.kind() == "prim::GetAttr":
        return _holds_one(source.input(), source.s("name"))
    prefix, name = _written_argument(view)
    file, line = next(iter(places.of_node(view)), ("", 0))
    text = "".join(linecache.getlines(file))
    if prefix == "self.":  # one of `__constants__`
        return _holds_one(next(graph.inputs()), name)
    if prefix:
        return (prefix == "torch." or f"import torch as {prefix[:-1]}\n" in text) and _is_in_torch(name)
    return name == "dtype" or (bool(name) and _is_always_one(name, text, line))


def _holds_one(module: Value, name: str) -> bool:
    return name in scripting.COMPILER.run().state(_Attributes).dtypes.get(str(module.type()), ())


def _is_in_torch(name: str) -> bool:
    return isinstance(getattr(torch, name, None), torch.dtype)


def _is_always_one(variable: str, text: str, line: int) -> bool:
    """Whether each binding in the function around `line` says so. Compiled code can read no int from outside it."""
    function = max((each for each in _functions(text) if each.lineno <= line), key=lambda f: f.lineno, default=None)
    nodes = list(ast.walk(function)) if function else []
    bindings: list[ast.AST] = [node for node in nodes if isinstance(node, ast.arg) and node.arg == variable]
    bindings += [n for n in nodes if isinstance(n, ast.Name) and n.id == variable and isinstance(n.ctx, ast.Store)]
    return bool(bindings) and set(bindings) <= set(map(_bound_to_a_dtype, nodes))


@functools.lru_cache(maxsize=1)
def _functions(text: str) -> list[ast.FunctionDef]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    except SyntaxError:  # a notebook's cell, or a file that was edited since
        return []


def _bound_to_a_dtype(node: ast.AST) -> ast.AST | None:
    """The `kind` of `kind = torch.int32` and of `kind: torch.dtype`."""
    if isinstance(node, ast.Assign):
        return node.targets[0] if _is_in_torch(_name_in_torch(node.value)) else None
    if isinstance(node, (ast.arg, ast.AnnAssign)) and node.annotation:
        if "dtype" in map(_name_in_torch, ast.walk(node.annotation)):
            return node if isinstance(node, ast.arg) else node.target
    return None


def _name_in_torch(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "torch" else ""


def _written_argument(view: Node) -> tuple[str, str]:
    """Such as `("torch.", "int32")`. torch shows the source with marks that end on the word `view`, or before it."""
    before, marks, after = [*_MARKER.split(view.sourceRange()), "", ""][:3]
    line = before[:-1].rpartition("\n")[2].encode()[max(len(marks) - len("view"), 0) :].decode(errors="ignore")
    found = _ONE_NAME.match(re.sub("#.*", "", f"{line}\n{after}").partition("view")[2])
    return (found[1], found[2]) if found else ("", "")
