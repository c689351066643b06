"""What is left to do when a repair has changed an FX graph."""

from __future__ import annotations

import operator

from torchshims.capture.fx_tracing import nodes
from torchshims.capture.snapshot import Snapshot
from torchshims.core.aliases import FxNode, FxTracer


def drop_proxies(before: Snapshot) -> None:
    """Take them out of the model's attributes again, or its eager code would go on with them."""
    for saved in before.changed():
        (keys, values), old = saved.read(), dict(zip(*saved.before))
        if not keys and nodes.proxy_in(values) is not None:
            saved.write(*saved.before)
        elif keys:
            free = {key: value for key, value in zip(keys, values) if nodes.proxy_in(value) is None}
            kept = {key: (free if key in free else old)[key] for key in keys if key in free or key in old}
            saved.write(list(kept), list(kept.values()))


def second_name(tracer: FxTracer, value: FxNode, *after: FxNode) -> FxNode:
    """`(value, *after)[0]`: the same object, whatever its type, in a node that has to come after those."""
    node = tracer.create_node("call_function", operator.getitem, ((value, *after), 0), {}, name="written")
    nodes.mark(node)
    return node


def named_again(node: FxNode) -> FxNode | None:
    """The value for which this node is a `second_name`."""
    is_one = node.target is operator.getitem and isinstance(node.args[0], tuple)
    return node.args[0][0] if is_one else None
