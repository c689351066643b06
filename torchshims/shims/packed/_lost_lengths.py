"""Packed sequences whose lengths have left the graph for good. A repair that built on them would be wrong."""

from __future__ import annotations

from torchshims.capture import exits, tracing
from torchshims.capture.exits import Way
from torchshims.core import GUARDS
from torchshims.core.aliases import Node, Packed

_PACK = "aten::_pack_padded_sequence"


def is_lost(sequence: Packed) -> bool:
    """Whether its lengths are constants, in a model that has made a list or an array of a tensor."""
    if tracing.TRACER.has(GUARDS):  # then the graph checks that they are still the example's
        return False
    node = tracing.value_of(sequence.batch_sizes).node()
    ways = (exit.way for exit in exits.TRACED.recorded(tracing.run()))
    return node.kind() == _PACK and not {Way.TOLIST, Way.NUMPY, Way.ARRAY}.isdisjoint(ways) and _is_fixed(node)


def _is_fixed(pack: Node) -> bool:
    """Lengths that come back from a pad are those of its pack, though the pad reads the input too."""
    lengths = list(pack.inputs())[1]
    pending, seen = [lengths], set()
    while pending:
        value = pending.pop()
        if value.node().kind() == _PACK:
            if value.offset() == 1 and _is_fixed(value.node()):
                return True
        elif value.unique() not in seen:
            seen.add(value.unique())
            pending += value.node().inputs()
    return not tracing.depends_on_input(lengths)
