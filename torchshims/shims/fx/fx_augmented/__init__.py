"""`fx.symbolic_trace` records `row += 1` as `row = row + 1`.

Symptom: silently wrong, where `row` is a view or has a second name.
Cause: a proxy has no `__iadd__`. We note each such node, and make it write in place if anything
could see that. The others stay as they are, since quantization matches on them.
"""

from __future__ import annotations

import operator

import torch
from torch import fx
from torch.fx import Proxy

from torchshims.capture import fx_tracing, probing
from torchshims.core import frames, journal
from torchshims.core.aliases import Function, FxGraph, FxNode, FxProxy, Passed
from torchshims.core.patches import Patches
from torchshims.shims.fx import _ordering, _views
from torchshims.shims.fx.fx_augmented.aliases import Aliases

_NAMES = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()


def apply(patches: Patches) -> None:
    fx_tracing.during(patches, _swap)
    fx_tracing.after(patches, _repair)


def _swap(patches: Patches) -> None:
    for name in _NAMES:
        if not hasattr(Proxy, f"__i{name}__"):
            patches.set(Proxy, f"__i{name}__", _noting(getattr(operator, f"__{name}__"), getattr(operator, f"i{name}")))


def _noting(plain: Function, in_place: Function) -> Function:
    def method(proxy: FxProxy, other: object) -> Passed:
        result = frames.as_caller(plain)(proxy, other)
        node: FxNode = getattr(result, "node", None)
        is_plain = getattr(node, "target", None) is plain and node.args[0] is proxy.node
        if is_plain and fx_tracing.tracer() is proxy.tracer:
            _views.augmented()[node] = in_place
            journal.remember(node)
        return result

    return method


def _repair(graph: FxGraph) -> bool:
    noted, tracer = _views.augmented(), fx_tracing.tracer()
    if not noted:
        return False
    # Other tracers feed passes that expect stock's graph, unless its own results are wrong.
    aliases, changed = Aliases(graph, tracer.root, outside_counts=type(tracer) is fx.Tracer), False
    for node in list(graph.nodes):
        if node in noted and aliases.is_seen_after(node.args[0], node):
            journal.changing(node)
            _write_in_place(graph, node, noted[node], aliases.is_read_after(node.args[0], node))
            changed = True
        aliases.add(node)
    _ordering.show(graph, {node for node, in_place in noted.items() if node.target is in_place})
    return changed


def _write_in_place(graph: FxGraph, node: FxNode, in_place: Function, is_named_again: bool) -> None:
    if is_named_again:  # FX writes `a += b`, which would rebind `a` if that turns out to be a number or a tuple
        with graph.inserting_before(node):
            node.args = (fx_tracing.second_name(fx_tracing.tracer(), node.args[0]), *node.args[1:])
    node.target = in_place
    fx_tracing.mark(node, writes=True)


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        y = x * 2
        row = y[0]
        row += 1
        return y

    probing.expect_fx_follows(model, torch.randn(2, 3))
