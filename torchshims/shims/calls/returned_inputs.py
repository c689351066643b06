"""A trace mixes up a call's argument and its result, where the call returns that very tensor on the example.

Symptom: silently, after `y = pad_if_needed(x)` with a scripted function, each later use of `x` reads the padded tensor.
Cause: the tracer knows a tensor by its identity, and files it under the call's output from then on. So we file the
argument under its own value again, and give the caller a view that stands for the output.
A write to one of the two reaches the other only for some inputs, which ONNX and merged branches cannot express. If the
model needs such a write, the next attempt takes the result for the argument, and a guard tests that it is.
"""

from __future__ import annotations

import functools
from typing import Callable, Iterator, List, NamedTuple

import torch

from torchshims.capture import exits, graphs, jit, probing, tracing, trees, views
from torchshims.capture.conditions import assumptions, statements
from torchshims.capture.retry import Fact
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node, Passed, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.places import Place

# With one of these, it may depend on the input whether a function returns its argument.
_CHOICES = "prim::If prim::Loop prim::CallMethod aten::__getitem__ aten::broadcast_tensors aten::sum_to_size".split()
_UNPACKS = ("prim::TupleUnpack", "prim::ListUnpack", "aten::__getitem__")
_CONTAINERS = ("TupleType", "ListType", "DictType")
# These read no values of their first argument, and those of the second kind none of their second.
_LIKE_FIRST = (*graphs.SIZES, *(f"aten::{name}" for name in "new_zeros new_ones new_full zeros_like ones_like".split()))
_LIKE_SECOND = ("aten::type_as", "aten::view_as", "aten::reshape_as", "aten::expand_as")


class _Pair(NamedTuple):
    """Two graph values, by their numbers, that were one tensor on the example."""

    old: int
    new: int
    tensor: Tensor
    view: Tensor
    version: int
    place: Place


class _Pairs(List[_Pair]):
    pass


def apply(patches: Patches) -> None:
    tracing.during(patches, _swap)
    tracing.after(patches, _find_shared_writes)
    tracing.after(patches, _skip_dropouts)
    tracing.examine(patches, _examine)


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
    outputs = list(_parts(_whole(tracing.value_of(returned[-1]))))
    if len(outputs) != len(returned):
        raise ValueError("the tracer has taken this call's result apart in an unknown way")

    def apart(tensor: Passed) -> object:
        if not isinstance(tensor, torch.Tensor):
            return tensor
        output = outputs.pop(0)
        own = known.setdefault(id(tensor), output)
        torch._C._set_value_trace(tensor, own)
        if own is output:
            return tensor
        view, exit = _view(tensor, output), exits.Exit(exits.Way.EQUAL, output, past_torch=True)
        if exit.cause in tracing.run().plan.same_results:
            if assumptions.is_wanted():
                assumptions.add(exit, output, functools.partial(statements.same_tensor, view, tensor))
            return tensor
        pair = _Pair(own.unique(), output.unique(), tensor, view, _version(tensor), exit.cause)
        tracing.run().state(_Pairs).append(pair)
        return view

    return trees.replace(result, apart)


def _view(tensor: Tensor, value: Value) -> Tensor:
    """autograd would forbid some writes to a view that is made under `no_grad`."""
    with tracing.paused(), torch.enable_grad():
        view = tensor.view_as(tensor) if tensor.layout == torch.strided else tensor.detach()
    view.__dict__ = tensor.__dict__
    torch._C._set_value_trace(view, value)
    return view


def _version(tensor: Tensor) -> int:
    """A tensor of inference mode counts no writes."""
    return 0 if hasattr(tensor, "is_inference") and tensor.is_inference() else int(tensor._version)


def _whole(value: Value) -> Value:
    return _whole(graphs.source(value.node())) if value.node().kind() in _UNPACKS else value


def _parts(value: Value) -> Iterator[Value]:
    """The tracer has unpacked the result at once, so nothing else uses it yet."""
    if not value.uses() and value.type().kind() not in _CONTAINERS:
        yield value
    for use in value.uses():
        for each in use.user.outputs():
            yield from _parts(each)


def _find_shared_writes(graph: Graph) -> bool:
    pairs = tracing.run().state(_Pairs)
    if not pairs:
        return False
    tracing.hold_outputs()
    bases: dict[int, int] = {}  # for each value, the one that it is a view of
    born: dict[int, int] = {}
    read: dict[int, int] = {}  # for each base, the last step that needs its values
    written: dict[int, int] = {}
    for step, node in enumerate(graphs.in_order(graph)):
        kind, given = node.kind(), [bases.get(each.unique(), each.unique()) for each in graphs.inputs_of(node)]
        read.update(dict.fromkeys(given[kind in _LIKE_FIRST : 1 if kind in _LIKE_SECOND else None], step))
        is_view = graphs.returns_alias(node)
        if is_view and kind.endswith("_"):
            written[given[0]] = step
        for each in node.outputs():
            born[each.unique()], bases[each.unique()] = step, given[0] if is_view else each.unique()
    for pair in pairs:
        both, since = [bases.get(each, each) for each in pair[:2]], born.get(pair.new, 0)
        # The version also counts what the graph does not show, such as `out=` and writes inside a scripted function.
        is_written = _version(pair.tensor) != pair.version or any(written.get(each, 0) > since for each in both)
        with tracing.paused():
            has_parted = pair.tensor.shape != pair.view.shape
        if has_parted or (is_written and all(read.get(each, 0) > since for each in both)):
            tracing.run().report(Fact.SHARED_WRITE, pair.place)
    return False


def _skip_dropouts(graph: Graph) -> bool:
    """Outside training a dropout returns its argument. torch does not know that, and drops a write through it."""
    dropouts = [node for name in views.DROPOUTS for node in graphs.find(graph, f"aten::{name}")]
    hiding = [node for node in dropouts if views.is_idle_dropout(node) and _hides_a_write(node)]
    journal.changing(*hiding)
    for node in hiding:
        node.output().replaceAllUsesWith(graphs.source(node))
    return bool(hiding)


def _hides_a_write(dropout: Node) -> bool:
    """Whether the memory is written to afterwards, and is still used by a view that does not pass the dropout."""
    result = dropout.output()

    def later_uses() -> list[tuple[Node, int, Value]]:
        uses = views.Family(views.chain_of(result)[0], {}).uses
        return [use for use in uses if next(use[0].outputs(), result).unique() > result.unique()]

    if not any(not offset and views.is_write(user) for user, offset, _ in later_uses()):
        return False
    tracing.hold_outputs()
    return any(result not in views.chain_of(value) and views.reads_values(user, at) for user, at, value in later_uses())


def _examine(error: Exception) -> None:
    if "detach views in-place" in str(error):
        tracing.run().report(Fact.SHARED_WRITE, *(pair.place for pair in tracing.run().state(_Pairs)))


def _even(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x, x[:1]]) if x.size(0) % 2 == 1 else x


def probe() -> None:
    even = jit.function("script")(_even)
    probing.expect_trace_follows(lambda x: even(x).sum() + x, (torch.ones(2),), (torch.ones(3),))
