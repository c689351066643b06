"""A trace mixes up a call's argument and its result, where the call returns that very tensor on the example.

Symptom: silently, after `y = pad_if_needed(x)` with a scripted function, each later use of `x` reads the padded tensor.
Cause: the tracer knows a tensor by its identity, and files it under the call's output from then on. So we file the
argument under its own value again, and give the caller a view that stands for the output.
"""

from __future__ import annotations

import functools
import re
from typing import Callable, Iterator, List, Tuple

import torch

from torchshims.capture import graphs, jit, probing, tracing, trees
from torchshims.core.aliases import Graph, Passed, Tensor, Value
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import Patches
from torchshims.core.places import of_users_node

# With one of these, it may depend on the input whether a function returns its argument.
_CHOICES = "prim::If prim::Loop prim::CallMethod aten::__getitem__ aten::broadcast_tensors aten::sum_to_size".split()
_UNPACKS = ("prim::TupleUnpack", "prim::ListUnpack", "aten::__getitem__")
_WRITE = re.compile(r"aten::(__i\w+__|\w*[^_]_)$")


class _Pairs(List[Tuple[int, int]]):
    """The numbers of two graph values that were one tensor on the example, the newer last."""


def apply(patches: Patches) -> None:
    tracing.during(patches, _swap)
    tracing.after(patches, _refuse_lost_writes)


def _swap(patches: Patches) -> None:
    for kind in torch._C.ScriptFunction, torch._C.ScriptMethod:
        patches.wrap(kind, "__call__", _scripted)
    patches.reroute(torch.functional, "broadcast_tensors", _op)
    patches.wrap_method(torch.Tensor, "sum_to_size", _op)


def _op(call: Call, *args: object, **kwargs: object) -> object:
    return _kept_apart(call, trees.tensors((args, kwargs)), lambda: True)


def _scripted(call: Call, compiled: Passed, *args: object, **kwargs: object) -> object:
    weights = _weights(compiled.owner) if isinstance(compiled, torch._C.ScriptMethod) else ()
    return _kept_apart(call, [*trees.tensors((args, kwargs)), *weights], functools.partial(_chooses, compiled))


def _weights(module: Passed) -> Iterator[Tensor]:
    for kind in torch._C.ParameterDict, torch._C.BufferDict:
        yield from trees.tensors(kind(module).items())
    for _, child in torch._C.ModuleDict(module).items():
        yield from _weights(child)


def _chooses(compiled: Passed) -> bool:
    with tracing.paused():
        graph = compiled.inlined_graph
        torch._C._jit_pass_constant_propagation(graph)
    return any(node.outputsSize() for _, node in graphs.find_all(graph, _CHOICES))


def _kept_apart(call: Call, given: list[Tensor], chooses: Callable[[], bool]) -> object:
    if not torch._C._get_tracing_state():
        return call.unchanged()
    before = {id(each): (tracing.value_of(each), _version(each)) for each in given}
    result = call.unchanged()
    returned = trees.tensors(result)
    # What the call has written stays filed under its output, since only that shows the write to the graph's readers.
    known = {id(each): before[id(each)][0] for each in returned if before.get(id(each), (0, -1))[1] == _version(each)}
    if (not known and len(set(map(id, returned))) == len(returned)) or not chooses():
        return result
    outputs = _parts(_whole(tracing.value_of(returned[-1])))

    def apart(tensor: Passed) -> object:
        if not isinstance(tensor, torch.Tensor):
            return tensor
        output = next(outputs)
        own = known.setdefault(id(tensor), output)
        torch._C._set_value_trace(tensor, own)
        if own is output:
            return tensor
        with tracing.paused():
            view = tensor.view_as(tensor) if tensor.layout == torch.strided else tensor.detach()
        torch._C._set_value_trace(view, output)
        tracing.run().state(_Pairs).append((own.unique(), output.unique()))
        return view

    return trees.replace(result, apart)


def _version(tensor: Tensor) -> int:
    """A tensor of inference mode counts no writes."""
    return 0 if hasattr(tensor, "is_inference") and tensor.is_inference() else int(tensor._version)


def _whole(value: Value) -> Value:
    return _whole(graphs.source(value.node())) if value.node().kind() in _UNPACKS else value


def _parts(value: Value) -> Iterator[Value]:
    """The tracer has unpacked the result at once, so nothing else uses it yet."""
    if value.type().kind() == "TensorType":
        yield value
    for use in value.uses():
        for each in use.user.outputs():
            yield from _parts(each)


def _refuse_lost_writes(graph: Graph) -> bool:
    """In TorchScript the two share memory wherever they do in eager. ONNX has no such thing."""
    pairs = tracing.run().state(_Pairs)
    if not pairs or not tracing.for_onnx():
        return False
    tracing.hold_outputs()
    bases: dict[int, int] = {}
    stale: dict[int, tuple[str, int]] = {}
    for node in graphs.in_order(graph):
        read = [bases.get(each.unique(), each.unique()) for each in graphs.inputs_of(node)]
        for file, line in (stale[each] for each in read if each in stale and node.kind() != "aten::size"):
            raise Refusal(
                f"ONNX would lose the write at {file}:{line}, to a tensor that a call may have returned as it got it. "
                "Compute a new tensor instead."
            )
        is_view = graphs.returns_alias(node)
        bases.update({each.unique(): read[0] if is_view else each.unique() for each in node.outputs()})
        if _WRITE.match(node.kind()):
            for pair in ({bases.get(old, old), bases[new]} for old, new in pairs if new in bases):
                if read[0] in pair:
                    stale.update(dict.fromkeys(pair - {read[0]}, of_users_node(node) or ("the model", 0)))
    return False


def _even(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x, x[:1]]) if x.size(0) % 2 == 1 else x


def probe() -> None:
    even = jit.function("script")(_even)
    probing.expect_trace_follows(lambda x: even(x).sum() + x, (torch.ones(2),), (torch.ones(3),))
