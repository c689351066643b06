"""Which real tensors the model has made during an FX trace, and which the graph has written to."""

from __future__ import annotations

from torchshims.capture import fx_tracing
from torchshims.core.aliases import FxGraph, FxNode, Passed, Tensor
from torchshims.core.calls import Refusal
from torchshims.shims.fx import _views

Memory = int  # the address of a storage, or 0 for none


class Ledger:
    def __init__(self) -> None:
        self.made: dict[Memory, Tensor] = {}  # each call of the model makes these anew
        self._written: set[Memory] = set()
        self._last: FxNode = None  # that has been looked at

    def written(self) -> set[Memory]:
        """The real values there are out of date."""
        tracer = fx_tracing.tracer()
        newest = next(iter(reversed(tracer.graph.nodes)), None)
        for node in reversed(tracer.graph.nodes):
            if node is self._last:
                break
            is_noted = node in _views.augmented()
            owner = _views.owner(node.args[0], tracer.root) if is_noted else _views.written_owner(node, tracer.root)
            self._written.add(memory(_held(owner)))
        self._last = newest
        self._written.discard(0)
        return self._written

    def copy_written(self, graph: FxGraph) -> bool:
        """Have the graph write to a copy of what the model has made, so that each call starts afresh."""
        copied = self.made.keys() & self.written() if self.made else set()
        copies: dict[Memory, FxNode] = {}
        for node in list(graph.nodes) if copied else ():
            tensor = _held(node)
            if memory(tensor) in copied:
                whole = self.made[memory(tensor)]
                with graph.inserting_before(node):
                    if memory(tensor) not in copies:
                        copies[memory(tensor)] = fx_tracing.record(fx_tracing.tracer(), "clone", whole).node
                    copy = copies[memory(tensor)]
                    node.replace_all_uses_with(copy if tensor is whole else _same_view(graph, copy, whole, tensor))
                graph.erase_node(node)
        return bool(copied)


def _same_view(graph: FxGraph, copy: FxNode, whole: Tensor, view: Tensor) -> FxNode:
    with plain():
        if view.dtype != whole.dtype or whole.storage_offset() or whole.clone().stride() != whole.stride():
            raise Refusal("FX cannot record a write through this view of a constant")
        return graph.call_method("as_strided", (copy, tuple(view.shape), view.stride(), view.storage_offset()))


def _held(node: FxNode | None) -> Passed:
    """The real value of a `get_attr` node. Not by `getattr`, which the tracer has taken over."""
    if node is None or node.op != "get_attr":
        return None
    held = fx_tracing.tracer().root
    for name in node.target.split("."):
        held = {**held._modules, **held._buffers, **vars(held)}.get(name) if hasattr(held, "_modules") else None
    return held


def plain() -> Passed:
    """A context in which a tensor's class makes no difference."""
    import torch

    return (getattr(torch._C, "DisableTorchFunctionSubclass", None) or torch._C.DisableTorchFunction)()


def memory(tensor: Passed) -> Memory:
    import torch

    with plain():
        if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided or not tensor.numel():
            return 0
        return int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size())
