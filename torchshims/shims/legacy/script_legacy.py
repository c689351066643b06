"""`jit.script` refuses `Variable(x)`, `torch.Tensor([1.0, 2.0])` and `x.new(n, 3)`.

Symptom: "Unknown builtin op: aten::Tensor", "object has no attribute or method 'new'", or an error about
the class `Variable`.
Cause: they are no ops. We lend the compiler such ops, and rewrite each call to what it does in eager code.
"""

from __future__ import annotations

import torch

from torchshims.capture import graphs, probing, scripting
from torchshims.core import journal
from torchshims.core.aliases import Function, Graph, Node, Value
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.shims.legacy import _constructors

SCHEMAS = [
    "aten::Variable(Tensor(a) data, bool requires_grad=False, bool volatile=False) -> Tensor(a)",
    "aten::Tensor() -> Tensor",
    f"aten::Tensor.given({_constructors.ARGUMENTS}) -> Tensor",
    "aten::new(Tensor self) -> Tensor",
    f"aten::new.given(Tensor self, {_constructors.ARGUMENTS}) -> Tensor",
]


def apply(patches: Patches) -> None:
    scripting.allow(patches, lambda: SCHEMAS, _repair)
    scripting.during(patches, _swap)


def _swap(patches: Patches) -> None:
    def naming(patches: Patches, stock: Function) -> Function:
        return lambda found: "aten::Variable" if found is torch.autograd.Variable and patches.live else stock(found)

    patches.replace(torch.jit._builtins, "_find_builtin", naming)
    if torch_is_before("1.12"):  # torch reads the class's source even so, which it finds only under this name
        patches.set(torch.autograd.Variable, "__module__", "torch.autograd.variable")


def _repair(compiled: Graph) -> bool:
    calls = graphs.find_all(compiled, ("aten::Variable", "aten::Tensor", "aten::new"))
    for graph, node in calls:
        journal.changing(node)
        arguments, code = list(node.inputs()), torch._C.IntType.get()
        if node.kind() == "aten::Variable":
            graphs.replace(node, _detached(graph, node, *arguments[:2]))
        elif node.kind() == "aten::Tensor":  # the default dtype is that of the process which runs the graph
            default = graphs.insert(graph, node, "aten::empty", [[0], None, None, None, None, None])
            dtype = graphs.insert(graph, node, "prim::dtype", [default], code)
            _constructors.rewrite(graph, node, "torch.Tensor", arguments, dtype)
        else:
            dtype = graphs.insert(graph, node, "prim::dtype", arguments[:1], code)
            device = graphs.insert(graph, node, "prim::device", arguments[:1], torch._C.DeviceObjType.get())
            _constructors.rewrite(graph, node, "Tensor.new", arguments[1:], dtype, device)
    return bool(calls)


def _detached(graph: Graph, node: Node, data: Value, requires_grad: Value) -> Value:
    detached = graphs.insert(graph, node, "aten::detach", [data])
    if requires_grad.toIValue() is False:
        return detached
    return graphs.insert(graph, node, "aten::requires_grad_", [detached, requires_grad])


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return x * torch.Tensor([1.0, 2.0]) + torch.autograd.Variable(x.new(x.size(0)).fill_(1))

    probing.expect_script_agrees(model, torch.randn(2))
