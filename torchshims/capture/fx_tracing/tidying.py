"""What is left to do when a repair has changed an FX graph."""

from __future__ import annotations

import operator

from torchshims.capture.fx_tracing import nodes
from torchshims.capture.snapshot import Snapshot
from torchshims.core.aliases import FxNode, FxTracer


def drop_proxies(before: Snapshot) -> None:
    """Take them out of the model's attributes again, or its eager code would go on with them."""
    for held in before.changed():
        earlier = before.earlier(held)
        if isinstance(held, dict) and isinstance(earlier, dict):
            for name in [name for name, value in held.items() if nodes.proxy_in(value) is not None]:
                if name not in earlier:
                    del held[name]
                elif earlier[name] is not held[name]:
                    held[name] = earlier[name]
        elif isinstance(held, list) and nodes.proxy_in(held) is not None:
            held[:] = earlier or []


def second_name(tracer: FxTracer, value: FxNode, *after: FxNode) -> FxNode:
    """`(value, *after)[0]`: the same object, whatever its type, in a node that has to come after those."""
    node = tracer.create_node("call_function", operator.getitem, ((value, *after), 0), {}, name="written")
    nodes.mark(node)
    return node


def named_again(node: FxNode) -> FxNode | None:
    """The value for which this node is a `second_name`."""
    is_one = node.target is operator.getitem and isinstance(node.args[0], tuple)
    return node.args[0][0] if is_one else None
