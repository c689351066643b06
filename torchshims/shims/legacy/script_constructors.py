"""`jit.script` refuses `torch.LongTensor([1, 2])` and its typed siblings.

Symptom: "Unknown builtin op: aten::LongTensor".
Cause: the compiler takes them for ops, which do not exist. We lend it those, and rewrite each call
to `torch.tensor`. In eager code a `Size` means a shape, but to the compiler it is a list of ints
like any other. So such a list is read as data only where it provably is no `Size`.
"""

from __future__ import annotations

import re

from torchshims.capture import graphs, jit, scripting
from torchshims.core.aliases import Graph, Value
from torchshims.core.patches import Patches
from torchshims.core.shim import Route, Shim
from torchshims.shims import probing

# The graph's code for each dtype.
DTYPES = {
    "Byte": 0,
    "Char": 1,
    "Short": 2,
    "Int": 3,
    "Long": 4,
    "Half": 5,
    "Float": 6,
    "Double": 7,
    "Bool": 11,
    "BFloat16": 15,
}
KINDS = {f"aten::{name}Tensor": code for name, code in DTYPES.items()}


def apply(patches: Patches) -> None:
    # Any type, not any list: for that the compiler would turn a Size that it holds as a tuple into one.
    scripting.allow(patches, lambda: [f"{kind}(t data) -> Tensor" for kind in KINDS], _repair)


def _repair(compiled: Graph) -> bool:
    calls = [(graph, node) for graph, node in graphs.walk(compiled) if node.kind() in KINDS]
    for graph, node in calls:
        data, dtype = node.input(), KINDS[node.kind()]
        if data.node().kind() == "aten::size":
            made = graphs.insert(graph, node, "aten::empty", [data, dtype, None, None, None, None])
        elif _is_data(data):
            made = graphs.insert(graph, node, "aten::tensor", [data, dtype, None, False])
        else:
            raise scripting.Refusal(
                f"torch.{node.kind()[6:]} needs a list of numbers that cannot be a Size, which would mean a shape. "
                f"Write torch.tensor(data, dtype=...) or torch.empty(size, dtype=...):\n{node.sourceRange()}"
            )
        graphs.replace(node, made)
    return bool(calls)


def _is_data(value: Value) -> bool:
    if str(value.type()) == "List[int]":
        return value.node().kind() in ("prim::ListConstruct", "aten::list")
    return bool(re.fullmatch(r"(List\[)+(int|float|bool)\]+", str(value.type())))


def probe() -> None:
    import torch

    probing.require_overloads()

    def model(x: torch.Tensor) -> torch.Tensor:
        return x + torch.LongTensor([1, 2, 3])

    x = torch.tensor([0, 2, 5])
    probing.expect_same(jit.function("script")(model)(x), model(x))


SHIM = Shim(
    "script-constructors",
    "script refuses torch.LongTensor([...])",
    apply,
    probe,
    since="1.8",
    before="1.12",
    error=r"Unknown builtin op: aten::\w+Tensor",
    serves=(Route.SCRIPT,),
)
