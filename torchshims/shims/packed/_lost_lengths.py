"""Packed sequences whose lengths have left the graph for good. A repair that built on them would be wrong."""

from __future__ import annotations

from torchshims.capture import exits, tracing
from torchshims.capture.exits import Way
from torchshims.core import GUARDS
from torchshims.core.aliases import Packed


def is_lost(sequence: Packed) -> bool:
    """Whether its lengths are constants, in a model that has made a list or an array of a tensor."""
    if tracing.TRACER.has(GUARDS):  # then the graph checks that they are still the example's
        return False
    node = tracing.value_of(sequence.batch_sizes).node()
    if node.kind() != "aten::_pack_padded_sequence" or tracing.depends_on_input(list(node.inputs())[1]):
        return False
    return any(exit.way in (Way.TOLIST, Way.NUMPY, Way.ARRAY) for exit in exits.TRACED.recorded(tracing.run()))
