"""The ONNX exporter of torch 1.11 and 1.12 refuses an autograd Function that has no `symbolic`.

Symptom: "ONNX export failed: Couldn't export Python operator Swish".
Cause: the tracer does not look inside. A file has no backward, so we export again and call `forward` directly.
"""

from __future__ import annotations

import functools
import operator

import torch

from torchshims.capture import functions, graphs, probing, tracing, trees
from torchshims.capture.retry import Fact
from torchshims.core import journal
from torchshims.core.aliases import Function, Graph, Passed, Tensor
from torchshims.core.calls import Refusal
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    tracing.after(patches, _report_opaque)
    tracing.during(patches, _swap, when=operator.attrgetter("inlines_functions"))


def _report_opaque(graph: Graph) -> bool:
    import torch.onnx.symbolic_registry as registry

    nodes = graphs.find(graph, "prim::PythonOp") if tracing.for_onnx() else []
    has_users_rule = nodes and registry.is_registered_op("PythonOp", "prim", tracing.opset())
    is_refused = any(not hasattr(getattr(node.pyobj(), "__self__", None), "symbolic") for node in nodes)
    if is_refused and not has_users_rule:
        tracing.run().report(Fact.OPAQUE_FUNCTION)
    return False


class _Apply:
    """A Function with a rule keeps torch's own `apply`, by which the exporter recognises it."""

    def __init__(self, patches: Patches) -> None:
        self._patches = patches

    def __get__(self, instance: object, function: Passed) -> Function:
        stock: Function = vars(torch._C._FunctionBase)["apply"].__get__(None, function)
        is_ours = tracing.TRACER.includes(self._patches.name) and not hasattr(function, "symbolic")
        return functools.partial(_apply, function) if is_ours else stock


def _swap(patches: Patches) -> None:
    patches.set(torch.autograd.Function, "apply", _Apply(patches))


def _apply(function: Passed, *args: object) -> Passed:
    inputs = list(map(tracing.value_of, trees.tensors(args)))
    result = functions.inlined(function, *args)
    if not functions.is_whole(map(tracing.value_of, trees.tensors(result)), filter(None, inputs)):
        raise Refusal(f"Couldn't export Python operator {function.__name__}: the tracer cannot see all of its forward")
    journal.note("onnx-function")
    return result


def probe() -> None:
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context: object, x: Tensor) -> Tensor:
            return x * 2

    probing.expect_onnx_follows(lambda x: Double.apply(x), (torch.randn(2),), (torch.randn(3),))
