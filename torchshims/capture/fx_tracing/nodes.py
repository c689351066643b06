"""Records the nodes that torch's own tracer cannot, and marks them as such."""

from __future__ import annotations

import inspect
from typing import Mapping, Sequence

from torch import fx

from torchshims.capture import trees
from torchshims.core.aliases import Function, FxNode, FxProxy, FxTracer
from torchshims.core.patches import Patches

MARK = "beyond_tracer"  # a key of `node.meta`. Its value says whether the node writes to its first argument.
_WRITING = set("setitem iadd isub imul itruediv idiv ifloordiv imod ipow iand ior ixor ilshift irshift".split())


def proxy_in(value: object) -> FxProxy | None:
    """The first proxy in some arguments, at any depth."""
    return next(iter(trees.find(value, fx.Proxy)), None)


def record(tracer: FxTracer, target: Function | str, *args: object, writes: bool = False) -> FxProxy:
    """A call of a function, or of a method that is given by name."""
    return record_call(tracer, target, args, {}, writes)


def record_call(
    tracer: FxTracer, target: Function | str, args: Sequence[object], kwargs: Mapping[str, object], writes: bool = False
) -> FxProxy:
    kind = "call_method" if isinstance(target, str) else "call_function"
    proxy = tracer.create_proxy(kind, target, tuple(args), dict(kwargs))
    mark(proxy.node, writes)
    return proxy


def mark(node: FxNode, writes: bool = False) -> None:
    if not hasattr(node, "meta"):  # torch 1.8
        node.meta = {}
    node.meta[MARK] = writes


def is_marked(node: FxNode) -> bool:
    return MARK in getattr(node, "meta", ())


def is_write(node: FxNode) -> bool:
    """Whether the node changes its first argument."""
    if node.op == "call_function":
        return writes(getattr(node.target, "__name__", ""), getattr(node.target, "__module__", "") == "_operator")
    return node.op == "call_method" and writes(node.target)


def writes(name: str, is_operator: bool = False) -> bool:
    """The same, by the name of a function or a method."""
    return name.strip("_") in _WRITING if is_operator or name.startswith("__") else name.endswith("_")


def keep_writes(patches: Patches) -> None:
    """Quantization and feature extraction drop nodes whose result is unused, which a write's often is."""

    def keeping(patches: Patches, stock: Function) -> Function:
        def is_impure(node: FxNode, *args: object, **kwargs: object) -> object:
            return (patches.live and node.meta.get(MARK)) or stock(node, *args, **kwargs)

        return is_impure

    if inspect.isfunction(getattr(fx.Node, "is_impure", None)):
        patches.replace(fx.Node, "is_impure", keeping)
