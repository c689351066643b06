"""Finds where a trace took a size for a tensor, and silently did something else than with an int."""

from __future__ import annotations

import linecache
import re
import sys
from typing import Iterator

from torchshims.capture import graphs, sizes
from torchshims.core import places
from torchshims.core.aliases import Graph, Node, Passed, Value
from torchshims.core.shim import torch_is_before

# As in `x[:, [0, n - 1]]` or `x[[0] + [n - 1]]`.
_LIST_AS_INDEX = re.compile(r"[\w)\]]\[([^\[\]]*[,+])?\s*\[([^\]]*\] *\+ *\[?)*[^\]]*[A-Za-z_]")
_NAME_AS_INDEX = re.compile(r"[\w)](?<!shape)\[[A-Za-z_][\w.]*\](?!\[)")  # as in `x[rows]`, which may be such a list
_READ_BY_NAME = re.compile(r"[\w)\]]\[([A-Za-z_]\w*)\](?! *=[^=])")
# An attribute, an item or a call's result, unless it is plain to see that this is a number or a tuple.
_MAY_BE_LIST = (
    r"(?!([\w.]*\.(size|shape|numel)|len|int|min|max|round|tuple)\b)"
    r"[A-Za-z_]\w*(\.\w+|\(.*\)|\[[^\[\]]*\])+"
)
_MAY_BE_LIST_AS_INDEX = re.compile(rf"[\w)\]](?<!shape)\[{_MAY_BE_LIST}\](?! *=[^=])")
_MAY_BE_LIST_AS_TARGET = re.compile(rf"[\w)\]]\[{_MAY_BE_LIST}\] *=[^=]")
_NEARBY = 20  # lines
_COMPARISONS = {f"aten::{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_PROMOTING = {*sizes.KINDS, "aten::where", "aten::fmod"}


def found_in(graph: Graph) -> bool:
    read = [node.output() for node in graphs.find(graph, "prim::NumToTensor")]
    return bool(read) and (any(_promotions(read)) or any(map(_has_list_as_index, _indexing(graph))))


def _promotions(pending: list[Value]) -> Iterator[bool]:
    """It takes long to tell a size from another tensor with no axes, so that is asked last."""
    seen = set()
    while pending:
        size = pending.pop()
        for use in size.uses():
            node = use.user
            if node.kind() in _COMPARISONS and any(map(_adds_bools, node.output().uses())):
                yield sizes.is_size_value(size)
            if node.kind() in _PROMOTING and node.outputsSize():
                if any(_is_misread_beside(size, other) for other in graphs.inputs_of(node) if other is not size):
                    yield sizes.is_size_value(size)
                result = node.output()
                held = result.type()
                if held.kind() == "TensorType" and held.dim() == 0 and result not in seen:
                    seen.add(result)
                    pending.append(result)


def _adds_bools(use: Passed) -> bool:
    """In Python, `(n > 3) + (n > 1)` may be 2."""
    held = use.user.output().type() if use.user.kind() == "aten::add" else None
    return bool(held and held.kind() == "TensorType" and held.scalarType() == "Bool" and held.dim() == 0)


def _is_misread_beside(size: Value, other: Value) -> bool:
    """A tensor with no axes is widened to a size's int64 or float32, and a float32 has too few digits for a float64."""
    held = other.type()
    dtype = held.scalarType() if held.kind() == "TensorType" else None
    if dtype in (None, "Long", "Float"):
        return False
    if size.type().scalarType() == "Long":
        differs = held.dim() == 0 and dtype in ("Int", "Short", "Char", "Byte")
    else:
        differs = dtype == "Double" or (held.dim() == 0 and dtype in ("Half", "BFloat16"))
    return differs and not sizes.is_number(other.node()) and not sizes.is_size_value(other)


def _indexing(graph: Graph) -> Iterator[Node]:
    for kind in ("aten::index", "aten::index_put_"):
        yield from graphs.find(graph, kind)
    for node in graphs.find(graph, "aten::select"):
        if node.inputsAt(2).node().kind() != "prim::Constant":
            yield node


def _has_list_as_index(node: Node) -> bool:
    """The graph cannot tell `x[[a, b]]` from `x[a, b]`. The source can."""
    place = places.of_users_node(node)
    lines, at = (linecache.getlines(place[0]), place[1]) if place else ([], 0)
    end = at + _NEARBY * (sys.version_info >= (3, 10) and torch_is_before("2.0"))  # That tracer names an earlier line.
    line, before = "".join(lines[at - 1 : end]), graphs.source(node).node()
    is_second = node.kind() == before.kind() == "aten::select" and places.of_users_node(before) == place
    if _LIST_AS_INDEX.search(line):
        return True
    if is_second and (_NAME_AS_INDEX.search(line) or _MAY_BE_LIST_AS_TARGET.search(line)):
        return True
    # A list of one size leaves a single select, as the size itself does. To assign to either comes to the same.
    names, earlier = _READ_BY_NAME.findall(line), "".join(lines[max(at - _NEARBY, 0) : end])
    if any(re.search(rf"\b{name} *= *\[(?!.*(slice|None|Ellipsis|\.\.\.))", earlier) for name in names):
        return True
    is_assigned = any(re.search(rf"\b{name} *= *{_MAY_BE_LIST} *(#|$)", earlier, re.MULTILINE) for name in names)
    return bool(is_assigned or _MAY_BE_LIST_AS_INDEX.search(line)) and _selects_by_a_size_alone(node, line)


def _selects_by_a_size_alone(node: Node, line: str) -> bool:
    """Stock torch is right to take a list for a tuple if it also has a slice, None or `...`."""
    if node.kind() != "aten::select" or node.inputsAt(1).toIValue() != 0:
        return False
    index = node.inputsAt(2).node()
    users = (use.user for use in node.output().uses() if use.user.kind() in ("aten::slice", "aten::unsqueeze"))
    # In a chain, a slice or a new axis on this line may belong to a later subscript or call.
    is_chained = bool(re.search(r"\](\[|\.unsqueeze|\..*\[)", line))
    is_alone = is_chained or all(places.of_users_node(user) != places.of_users_node(node) for user in users)
    return is_alone and index.kind() in graphs.UNPACKING and sizes.is_size_value(graphs.source(index))
