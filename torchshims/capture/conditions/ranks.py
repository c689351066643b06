"""Decisions on a tensor's rank or dtype. Python reads these as plain values, and a trace takes any."""

from __future__ import annotations

import ast
import functools
import operator
import sys
from typing import Callable, Iterator, NamedTuple

import torch

from torchshims.capture import exits, graphs, harmless, source, tracing
from torchshims.capture.conditions import assumptions, statements
from torchshims.capture.harmless import scopes, whole
from torchshims.core import frames, places
from torchshims.core.aliases import Graph, Node, Passed, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.places import Place
from torchshims.core.shim import torch_is_before

_RANKS = ("dim", "ndimension", "ndim")
# These give their result a rank of their own.
_RESHAPING = {f"aten::{name}" for name in "view reshape expand flatten new_zeros new_ones new_empty new_full".split()}
_BY_AXIS = ("aten::size", "aten::select", "aten::slice")


class _Reads:
    def __init__(self) -> None:
        self.ranks: dict[int, Place] = {}  # by the number of a graph value, where its rank was read


class _Comparison(NamedTuple):
    node: ast.Compare
    is_left: bool  # whether the rank or the dtype is its first operand


def swap(is_for_converter: Callable[[], object], patches: Patches) -> None:
    read = functools.partial(_read, is_for_converter)
    for name in "dim", "ndimension":
        patches.wrap_method(torch.Tensor, name, functools.partial(read, "dim"), only=_is_users)
    for name in filter(functools.partial(hasattr, torch.Tensor), ("ndim", "dtype")):
        patches.watch_property(torch.Tensor, name, functools.partial(read, name), only=_is_users)


def _is_users(tensor: Tensor) -> bool:
    """This is called very often, and mostly for torch's code and ours."""
    frame = sys._getframe(2)
    return frames.is_users(frame.f_code.co_filename) and not frames.is_stand_in(frame)


def _read(is_for_converter: Callable[[], object], name: str, call: Call, tensor: Tensor) -> object:
    frame, reads = frames.caller(), tracing.run().state(_Reads)
    place = frame.f_code.co_filename, frame.f_lineno
    if assumptions.is_wanted() and tracing.is_activation(tensor):
        value = tracing.value_of(tensor)
        if name != "dtype" and _may_matter():
            reads.ranks.setdefault(value.unique(), place)
        # An ONNX file has both fixed, and so has a model that a converter makes.
        if not tracing.for_onnx() and not torch_is_before("1.9") and not is_for_converter():
            _assume_sides(name, tensor, call.unchanged())
    return call.unchanged()


def _may_matter() -> bool:
    return harmless.use(tracing.run()) is harmless.Use.DECISION


def _assume_sides(name: str, tensor: Tensor, example: Passed) -> None:
    """Each comparison on this line has to come out as it does on the example."""
    frame, nodes = source.running(frames.caller())
    is_dtype, scope = name == "dtype", scopes.of_frame(frame)
    codes = (
        {getattr(torch, each, None): code for each, code in graphs.DTYPES.items()}
        if is_dtype
        else {n: n for n in range(9)}
    )
    others = set()
    for node, is_left in _comparisons(tuple(nodes), ("dtype",) if is_dtype else _RANKS):
        other = _constant(node.comparators[0] if is_left else node.left, scope)
        if other is not scopes.UNKNOWN:
            compare = functools.partial(_side, node.ops[0], other, is_left)
            sides = {each: compare(each) for each in codes if each is not None}
            others |= {codes[each] for each, side in sides.items() if side != sides.get(example, side)}

    def state() -> statements.Statement:
        asked = statements.asked("prim::dtype" if is_dtype else "aten::dim", tensor)
        is_few = len(others) < len(codes) / 2
        listed = sorted(others if is_few else set(codes.values()) - others)
        words = f"{'a dtype' if is_dtype else 'a rank'} that goes the same way as {example}"
        return words, [(functools.reduce(operator.or_, (asked == each for each in listed)), not is_few)]

    if others and _may_matter() and tracing.depends_on_input(tracing.value_of(tensor)):
        assumptions.add(exits.Exit(exits.Way.BOOL, tracing.value_of(tensor)), tracing.value_of(tensor), state)


def _side(op: ast.cmpop, other: object, is_left: bool, value: object) -> object:
    return whole.compare(value, op, other) if is_left else whole.compare(other, op, value)


@functools.lru_cache(maxsize=1024)
def _comparisons(nodes: tuple[ast.stmt, ...], names: tuple[str, ...]) -> list[_Comparison]:
    def is_read(operand: ast.expr) -> bool:
        return getattr(getattr(operand, "func", operand), "attr", None) in names

    headers = (getattr(node, "test", None) or getattr(node, "value", None) for node in nodes)
    found = (each for header in filter(None, headers) for each in ast.walk(header) if isinstance(each, ast.Compare))
    pairs = ((each, is_read(each.left), is_read(each.comparators[0])) for each in found if len(each.ops) == 1)
    return [_Comparison(each, is_left) for each, is_left, is_right in pairs if is_left != is_right]


def _constant(node: ast.expr, scope: scopes.Scope) -> object:
    if isinstance(node, (ast.Tuple, ast.List, ast.Set)):
        items = [_constant(each, scope) for each in node.elts]
        return scopes.UNKNOWN if any(each is scopes.UNKNOWN for each in items) else items
    found = scope.value_of(node) if source.literal(node) is None else source.literal(node)
    held = found if isinstance(found, (tuple, list, set, frozenset)) else [found]
    return found if all(type(each) in (int, torch.dtype) for each in held) else scopes.UNKNOWN


def record_squeezes(graph: Graph) -> bool:
    """A `squeeze` gives another rank where a size is 1. The graph's ops adapt to that, and Python's reads do not."""
    for node in graphs.find(graph, "aten::squeeze") if assumptions.is_wanted() else ():
        place = next(_uses_of_rank(node), None)
        tensor, *axis = node.inputs()
        shape = tensor.type().sizes() if place else None
        if place and shape:
            axes = axis[0].toIValue() if axis else None
            axes = [axes] if isinstance(axes, int) else range(len(shape))
            state = functools.partial(
                _same_ones, tracing.tensor_for(tensor, 0, shape), {each: shape[each] for each in axes}
            )
            assumptions.add(exits.Exit.at(place, exits.Way.LEN, tensor), tensor, state)
    return False


def _same_ones(tensor: Tensor, sizes: dict[int, int]) -> statements.Statement:
    ones = functools.reduce(operator.add, ((statements.size(tensor, axis) == 1).long() for axis in sizes))
    return "the example's rank after a squeeze", [(ones == list(sizes.values()).count(1), True)]


def _uses_of_rank(squeeze: Node) -> Iterator[Place | None]:
    """With no axis given, `shape[-1]` and `[..., 0]` count too: the trace has those axes by their number."""
    reads, is_bare = tracing.run().state(_Reads).ranks, len(list(squeeze.inputs())) == 1
    pending: list[Value] = [squeeze.output()] if reads or is_bare else []
    seen = set()
    while pending:
        value = pending.pop()
        if value.unique() in reads:
            yield reads[value.unique()]
        for node in (use.user for use in value.uses()):
            place = places.of_users_node(node) if is_bare and node.kind() in _BY_AXIS else None
            if place and any(each in places.text_at(place) for each in ("...", "shape", "size")):
                yield place
            elif node.kind() not in _RESHAPING and node.kind() not in graphs.SIZES and node not in seen:
                seen.add(node)
                pending += node.outputs()
