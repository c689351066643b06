"""Where the exporter's type for a value holds only for the example, although it does not say so.

It gives the result of a branch, and what a loop carries, the sizes that it saw first. And the rank after a `squeeze`
depends on which sizes are 1.
"""

from __future__ import annotations

from typing import Dict, Iterator

from torchshims.capture import graphs, tracing
from torchshims.core.aliases import Value
from torchshims.shims.onnx.onnx_ops.terms import Op, Term


class _Answers(Dict[Value, bool]):
    """For the values that `may_vary` has passed."""


def may_vary(value: Value) -> bool:
    return graphs.reaches(value, _sources, tracing.run().state(_Answers))


def _sources(value: Value) -> Iterator[Value] | None:
    node = value.node()
    is_carried = node.kind() == "prim::Param" and node.owningBlock().owningNode() is not None
    squeezes_all = node.kind() == "onnx::Squeeze" and node.inputsSize() == 1 and not node.hasAttribute("axes")
    return None if is_carried or squeezes_all or node.kind() in ("onnx::If", "onnx::Loop") else iter(node.inputs())


def with_rank(op: Op, value: Value, rank: int) -> Value:
    """The same tensor, from nodes that fail at run time if it has another rank."""
    term = Term(op, value)
    shape = op.Reshape(term.shape(), op.term([rank])) if rank else op.term([])
    return op.add("Reshape", [term, shape], shape.dtype).value.setType(value.type())


def take_sizes(value: Value, other: Value, traced: Value) -> None:
    """Later rules need the sizes that are not dynamic, and old releases infer more of them for their own rule."""
    types = [each.type() for each in (value, other, traced)]
    if all(each.kind() == "TensorType" and each.dim() is not None and each.dim() == types[0].dim() for each in types):
        own, others, examples = (each.varyingSizes() for each in types)
        sizes = [size or (found if found == example else None) for size, found, example in zip(own, others, examples)]
        if sizes != own:
            value.setType(types[0].with_sizes(sizes))
