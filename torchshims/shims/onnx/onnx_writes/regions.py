"""Tells that two views of one tensor have no element in common, whatever its shape."""

from __future__ import annotations

from torchshims.core.aliases import Value


def are_apart(a: list[Value], b: list[Value]) -> bool:
    """Each is a chain of views, from the base on."""
    if any(x is not y and x.node() is y.node() for x, y in zip(a, b)):  # different pieces of one split
        return True
    ours, theirs = _spans(a), _spans(b)
    shared = {*ours} & {*theirs}
    return any(max(ours[axis][0], theirs[axis][0]) >= min(ours[axis][1], theirs[axis][1]) for axis in shared)


def _spans(chain: list[Value]) -> dict[int, tuple[int, int]]:
    """For the base's axes that the chain first cuts at fixed places: from where, and up to where."""
    rank = chain[0].type().dim() if chain[0].type().kind() == "TensorType" else None
    axes, cut = list(range(rank or 0)), set()
    spans = {}
    for node in (view.node() for view in chain[1:]):
        if node.kind() not in ("aten::select", "aten::slice") or not axes:
            break
        dim, start, *rest = (each.toIValue() for each in list(node.inputs())[1:])
        if dim is None:
            break
        axis = axes[dim] if rest else axes.pop(dim)
        end = rest[0] if rest else start is not None and start + 1
        if axis not in cut and start is not None and end is not None and 0 <= start < end:
            spans[axis] = start, end
        cut.add(axis)
    return spans
