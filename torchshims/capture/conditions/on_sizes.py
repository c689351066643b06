"""Most tests are a few ops on sizes. These are told without `flow`, whose pass over the graph takes long."""

from __future__ import annotations

from typing import Hashable, NamedTuple

from torchshims.capture import graphs, numbering, sizes, tracing
from torchshims.core.aliases import Value

_OTHERS = "eq ne lt le gt ge detach clone to bitwise_not bitwise_and bitwise_or fmod".split()
_KINDS = {*sizes.KINDS, "prim::NumToTensor", *(f"aten::{name}" for name in _OTHERS)}


class Test(NamedTuple):
    key: Hashable  # It is the same for equal tests.
    varies: bool  # False also where a write, which only `flow` sees, may make it vary.


def of(value: Value, depth: int = 12) -> Test | None:
    node = value.node()
    kind = node.kind()
    if kind == "prim::Constant":
        held = value.type()
        return Test(numbering.held_by(node), False) if held.kind() != "TensorType" or held.dim() == 0 else None
    inputs = graphs.inputs_of(node)
    if kind in graphs.SIZES:
        axes = [each.node().i("value") if each.node().kind() == "prim::Constant" else None for each in inputs[1:]]
        return None if None in axes else Test((inputs[0].unique(), *axes), tracing.depends_on_input(inputs[0]))
    parts = []
    for each in inputs if kind in _KINDS and depth else ():
        part = of(each, depth - 1)
        if part is None:
            return None
        parts.append(part)
    return Test((kind, *(part.key for part in parts)), any(part.varies for part in parts)) if parts else None
