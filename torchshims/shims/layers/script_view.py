"""`jit.script` reads `x.view(torch.int32)` as `x.view(3)`.

Symptom: silently the old dtype, or "shape '[3]' is invalid for input".
Cause: to TorchScript a dtype is an int, and so a size. Only the source and the Python module tell them apart.
"""

from __future__ import annotations

import inspect
import linecache
import re

from torchshims.capture import graphs, jit, scripting
from torchshims.core import journal, places
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.calls import Refusal
from torchshims.core.patches import Patches
from torchshims.core.shim import Route, Shim
from torchshims.shims import probing
from torchshims.shims.layers import _recast

_MARKER = re.compile(r"^( *~+) <--- HERE\n", re.MULTILINE)
_ONE_NAME = re.compile(r"\s*\(\s*((?:\w+\s*\.\s*)*)(\w+)\s*,?\s*\)")


def apply(patches: Patches) -> None:
    scripting.allow(patches, lambda: ["aten::view.torchshims(Tensor(a) self, *, int dtype) -> Tensor(a)"], _repair)


def _repair(compiled: Graph) -> bool:
    views = [(graph, node, _dtype(node)) for graph, node in graphs.find_all(compiled, ("aten::view",))]
    views = [view for view in views if view[2] is not None]
    for graph, node, dtype in views:
        if node.inputsAt(1) is dtype:  # by keyword: it has to stop matching our overload before it is looked at
            node.replaceInput(1, graphs.constant(graph, node, [dtype]))
    for graph, node, dtype in views:
        if _recast.is_written_later(node):
            raise Refusal(
                "TorchScript cannot share memory between two dtypes. Call view(dtype) on a tensor that is not "
                f"written to afterwards, such as x.clone(), or outside the scripted code:\n{node.sourceRange()}"
            )
        journal.mark(node)
        graphs.replace(node, _recast.recast(graph, node, dtype))
    return bool(views)


def _dtype(view: Node) -> Value | None:
    """The argument, if it is a dtype."""
    given = view.inputsAt(1)
    if given.type().kind() == "IntType":
        return given
    if given.node().kind() != "prim::ListConstruct" or given.node().inputsSize() != 1:
        return None
    value = given.node().input()
    return value if value.node().kind() == "prim::dtype" or _names_a_dtype(view, *_written_argument(view)) else None


def _names_a_dtype(view: Node, prefix: str, name: str) -> bool:
    """A name that merely sounds like one, as `n_dtype` or `self.half`, may be a size."""
    import torch

    if prefix.startswith("self."):
        model = scripting.COMPILER.run().start.model
        modules = model.modules() if isinstance(model, torch.nn.Module) else ()
        held = [inspect.getattr_static(module, name, None) for module in modules]
        return {type(each) for each in held if isinstance(each, (int, torch.dtype))} == {torch.dtype}
    if prefix:
        is_torch = prefix == "torch." or f"import torch as {prefix[:-1]}\n" in _source_before(view)
        return is_torch and isinstance(getattr(torch, name, None), torch.dtype)
    if name in ("", "dtype"):
        return bool(name)
    source = _source_before(view)
    is_annotated = re.search(rf"\b{name}\s*:\s*(Optional\[)?torch\.dtype\b", source)
    assigned = re.findall(rf"^\s*{name}\s*=\s*(?:torch\.(\w+)\s*(?:#.*)?$)?", source, re.MULTILINE)
    are_dtypes = all(isinstance(getattr(torch, each, None), torch.dtype) for each in assigned)
    return are_dtypes and bool(is_annotated or assigned)


def _source_before(view: Node) -> str:
    """The module's top-level lines, and the function up to this call."""
    file, line = next(iter(places.of_node(view)), ("", 0))
    lines = linecache.getlines(file)[:line]
    start = max((number for number, text in enumerate(lines) if text.lstrip().startswith("def ")), default=0)
    return "".join([*(text for text in lines[:start] if not text.startswith((" ", "\t", "def "))), *lines[start:]])


def _written_argument(view: Node) -> tuple[str, str]:
    """Such as `("torch.", "int32")`. torch shows the source with marks that end on the word `view`, or before it."""
    before, marks, after = [*_MARKER.split(view.sourceRange()), "", ""][:3]
    line = before[:-1].rpartition("\n")[2].encode()[max(len(marks) - len("view"), 0) :].decode(errors="ignore")
    found = _ONE_NAME.match(re.sub("#.*", "", f"{line}\n{after}").partition("view")[2])
    return (found[1], found[2]) if found else ("", "")


def probe() -> None:
    import torch

    probing.require_overloads()

    def model(x: torch.Tensor) -> torch.Tensor:
        return x.view(torch.int32)

    x = torch.randn(3)
    probing.expect_same(jit.function("script")(model)(x), model(x))


SHIM = Shim("script-view", "script reads view(dtype) as a size", apply, probe, since="1.8", serves=(Route.SCRIPT,))
