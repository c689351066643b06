"""Which real tensors the model has made during an FX trace, and which the graph has written to."""

from __future__ import annotations

from torchshims.capture import fx_tracing
from torchshims.capture.retry import Fact
from torchshims.capture.values import address, without_overrides
from torchshims.core.aliases import FxGraph, FxNode, Passed, Tensor
from torchshims.core.calls import Refusal
from torchshims.shims.fx import _views

Memory = int  # the address of a storage, or 0 for none

_RESHAPING = set("resize_ resize_as_ set_ as_strided_ t_ transpose_ squeeze_ unsqueeze_".split())


class Ledger:
    def __init__(self) -> None:
        self.made: dict[Memory, Tensor] = {}  # each call of the model makes these anew
        self.read: set[Memory] = set()  # by a real op
        self.in_graph: set[Memory] = set()
        self._written = set(fx_tracing.run().plan.written)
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
            if _held(owner) is not None and (not address(_held(owner)) or _views.name_of(node) in _RESHAPING):
                raise Refusal("FX cannot record a write that changes a real tensor's shape, or one to a sparse tensor")
            self._written.add(address(_held(owner)))
            self.in_graph.add(address(_held(node)))
        self._last = newest
        self._written.discard(0)
        return self._written

    def must_record_write(self, tensor: Tensor) -> bool:
        """Made for real, it would happen only once, or change what the graph has read before."""
        self.written()
        return address(tensor) not in self.made or address(tensor) in self.in_graph

    def check_state(self) -> None:
        """For what the model keeps between calls."""
        run = fx_tracing.run()
        if not run.plan.repairs_fx:
            return
        state = self.written() - self.made.keys()
        if (state - run.plan.written) & self.read:  # No read of these may be worked out ahead.
            run.report(Fact.WRITTEN_STATE, *state)
        of_modules = {id(held) for module in run.snapshot.modules for held in (vars(module), module._buffers)}
        for saved in (saved for saved in run.snapshot.changed() if id(saved.holder) in of_modules):
            earlier = dict(zip(*saved.before))
            for name, value in zip(*saved.read()):
                self._check_attribute(name, value, earlier.get(name))

    def _check_attribute(self, name: str, value: object, earlier: object) -> None:
        if value is earlier or name.startswith("_tensor_constant"):
            return
        was_read = bool(address(earlier)) and address(earlier) in self.read | self.in_graph
        if was_read and fx_tracing.proxy_in(value) is not None:
            raise Refusal(f"FX cannot record that the model replaces its {name}: write to it in place, by copy_")
        if address(value) in self.made and address(value) in self._written:
            raise Refusal(f"FX cannot tell whether each call of the model makes its {name} anew: make it in __init__")

    def copy_written(self, graph: FxGraph) -> bool:
        """Have the graph write to a copy of what the model has made, so that each call starts afresh."""
        copied = self.made.keys() & self.written() if self.made else set()
        copies: dict[Memory, FxNode] = {}
        for node in list(graph.nodes) if copied else ():
            tensor = _held(node)
            if address(tensor) in copied:
                whole = self.made[address(tensor)]
                with graph.inserting_before(node):
                    if address(tensor) not in copies:
                        copies[address(tensor)] = fx_tracing.record(fx_tracing.tracer(), "clone", whole).node
                    copy = copies[address(tensor)]
                    node.replace_all_uses_with(copy if tensor is whole else _same_view(graph, copy, whole, tensor))
                graph.erase_node(node)
        return bool(copied)


def _same_view(graph: FxGraph, copy: FxNode, whole: Tensor, view: Tensor) -> FxNode:
    with without_overrides():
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
