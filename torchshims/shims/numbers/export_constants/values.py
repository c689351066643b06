"""Computes a fake tensor's values from the graph so far, if they depend on no input, weight or random op."""

from __future__ import annotations

import operator
from typing import Iterator

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.utils._python_dispatch import _disable_current_modes

from torchshims.capture import exporting
from torchshims.capture.retry import Fact
from torchshims.core.aliases import Module, Node, Passed, Tensor

# These read one tensor's dtype, device and perhaps its shape, but not its values: by that argument's place.
_TEMPLATES = dict(new_zeros=0, new_ones=0, new_full=0, zeros_like=0, ones_like=0, full_like=0, type_as=1)


class _Attributes:
    def __init__(self) -> None:
        self.are_read = False  # whether a tensor that the model holds was taken for a constant


def read(tensor: Tensor, method: str) -> Passed:
    """The result of a method such as `tolist` on the real values. None where they are not known."""
    tracer = get_proxy_mode().tracer
    if not isinstance(tensor, torch._subclasses.FakeTensor):
        return None
    slot = get_proxy_slot(tensor, tracer, None)
    nodes = slot and _sources(slot.proxy.node)
    if not nodes:
        return None
    if any(node.op == "get_attr" and _name(next(iter(node.users), node)) != "lift_fresh_copy" for node in nodes):
        if exporting.run().plan.attributes_vary:
            return None
        exporting.run().state(_Attributes).are_read = True
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
        values: dict[Node, Passed] = {}
        try:
            for node in sorted(nodes):  # in the graph's order
                values[node] = _compute(node, values, tracer.root)
            return getattr(values[slot.proxy.node], method)()
        except Exception:  # such as a device that is not here
            return None


def _sources(last: Node) -> set[Node] | None:
    """The nodes that this one is computed from, with all writes to their memory so far."""
    found, pending = set(), [last]
    while pending:
        node = pending.pop()
        if node not in found:
            if not _is_repeatable(node):
                return None
            found.add(node)
            pending += [*_writes(node), *_inputs(node)]
    return found


def _name(node: Node) -> str:
    return str(node.target._opname) if getattr(node.target, "namespace", None) == "aten" else ""


def _is_repeatable(node: Node) -> bool:
    if node.op == "get_attr" or node.target is operator.getitem:
        return True
    name = _name(node)
    is_garbage = "empty" in name or name.startswith("resize")
    return bool(name) and not is_garbage and torch.Tag.nondeterministic_seeded not in node.target.tags


def _template(node: Node) -> Node:
    """None if there is none, or if its shape matters and may change."""
    place = _TEMPLATES.get(_name(node))
    template = None if place is None else node.args[place]
    is_shaped = template is not None and _name(node).endswith("_like")
    return None if is_shaped and any(type(size) is not int for size in template.meta["val"].shape) else template  # type: ignore[union-attr]


def _inputs(node: Node) -> list[Node]:
    return [each for each in node.all_input_nodes if each is not _template(node) or node.args.count(each) > 1]


def _writes(node: Node) -> Iterator[Node]:
    """The ops that may change this node's memory, also through a view."""
    for user in node.users:
        if _is_written_by(user, node):
            yield user
        elif not _storages(user).isdisjoint(_storages(node)):
            yield from _writes(user)


def _is_written_by(user: Node, node: Node) -> bool:
    schema = getattr(user.target, "_schema", None)
    if schema is None:
        return user.op != "output" and user.target is not operator.getitem
    given = {**dict(zip((each.name for each in schema.arguments), user.args)), **user.kwargs}
    info = torch._C._SchemaInfo(schema)  # which also knows that batch norm writes its statistics
    if "training" in given:
        info.add_argument_value("training", given["training"])
    return node in torch.utils._pytree.tree_leaves([value for name, value in given.items() if info.is_mutable(name)])


def report_changed_attributes(module: Module) -> None:
    """A write that comes after the read changes the next call, so only the finished graph can tell."""
    run = exporting.run()
    held = (node for node in module.graph.nodes if node.op in ("placeholder", "get_attr"))
    if run.state(_Attributes).are_read and any(any(_writes(node)) for node in held if _storages(node)):
        run.report(Fact.WRITTEN_CONSTANT)


def _storages(node: Node) -> set[int]:
    leaves = torch.utils._pytree.tree_leaves(node.meta.get("val"))
    return {each.untyped_storage()._cdata for each in leaves if isinstance(each, torch.Tensor)}


def _compute(node: Node, values: dict[Node, Passed], root: Passed) -> Passed:
    def value_of(source: Node) -> Passed:
        if source in values:
            return values[source]
        fake = source.meta["val"]  # a template
        return torch.empty(fake.shape if _name(node).endswith("_like") else (), dtype=fake.dtype, device=fake.device)

    if node.op == "get_attr":
        held = operator.attrgetter(node.target)(root)
        if type(held) is not torch.Tensor or held.requires_grad:
            raise TypeError("a weight")
        return held.clone()
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), value_of)
    result = node.target(*args, **kwargs)
    if isinstance(result, torch.Tensor) and result.dtype != node.meta["val"].dtype:
        raise TypeError("autocast has changed since")
    return result
