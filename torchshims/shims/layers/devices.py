"""A trace keeps the example's device for `device=x.device`, `.to(x.device)` and the `*_like` factories.

Symptom: "Expected all tensors to be on the same device", once the traced model is moved.
Cause: the tracer records a device as a constant. Each `x.device` is a new object, so we can tell it
from a device that the user named, and have the graph ask `x`.
"""

from __future__ import annotations

import functools

import torch

from torchshims.capture import exits, graphs, jit, static, tracing, trees
from torchshims.core import journal, places
from torchshims.core.aliases import Graph, Node, Passed, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

FACTORIES = """zeros ones empty full eye arange linspace logspace rand randn randint randperm tensor as_tensor
    scalar_tensor tril_indices triu_indices hann_window hamming_window""".split()
LIKE = [f"{name}_like" for name in "zeros ones empty full rand randn randint".split()]
METHODS = "to new_zeros new_ones new_empty new_full new_tensor".split()


class _Asked:
    def __init__(self) -> None:
        self.by_node: list[tuple[Node, Value]] = []  # with the value whose device it asked for


def apply(patches: Patches) -> None:
    tracing.after(patches, _follow)
    tracing.during(patches, _swap)
    tracing.while_converting(patches, lambda swaps, exporter: swaps.wrap(exporter, "_optimize_graph", _freeze_for_onnx))


def _freeze_for_onnx(call: Call, graph: Graph, *args: object, **kwargs: object) -> Graph:
    """A trace that is converted later gives the same file as before. Our nodes are those with no source."""
    for node in graphs.find(graph, "prim::device"):
        if not node.sourceRange():
            graphs.replace(node, graphs.constant(graph, node, torch.device("cpu")))
    return call.unchanged()


def _swap(patches: Patches) -> None:
    patches.wrap_property(torch.Tensor, "device", _device, lambda call, *args: call.unchanged())
    for name in FACTORIES:
        patches.wrap_op(torch, name, functools.partial(_make, name), lambda args, kwargs: "device" in kwargs)
    for name in LIKE:
        patches.wrap_op(torch, name, functools.partial(_make, name))
    for name in METHODS:
        patches.wrap_method(torch.Tensor, name, functools.partial(_make, name))


def _device(call: Call, tensor: Tensor) -> object:
    exits.origins.remember(tracing.run(), call.unchanged(), tensor)
    return call.unchanged()


def _source(name: str, args: tuple[object, ...], kwargs: dict[str, Passed]) -> Tensor:
    """The tensor whose device this call asks for, or None."""
    given = kwargs.get("device")
    if name == "to" and given is None and len(args) > 1 and not isinstance(args[1], torch.dtype):
        given = args[1]
    if given is None:
        is_like = name != "to" and name not in FACTORIES
        return (args[0] if args else kwargs.get("input")) if is_like else None
    return given if isinstance(given, torch.Tensor) else exits.origins.tensor_of(tracing.run(), given)


def _make(name: str, call: Call, *args: object, **kwargs: object) -> object:
    source = None if tracing.for_onnx() else _source(name, args, kwargs)  # ONNX has no devices
    is_followed = type(source) in (torch.Tensor, torch.nn.Parameter)
    # Before the call, as a `.to` that changes nothing gives the tensor its own node's value.
    value, result = tracing.value_of(source) if is_followed else None, call.unchanged()
    if value is None or value.node().kind() == "prim::Constant" or type(result) is not torch.Tensor:
        return result
    node = tracing.value_of(result).node()
    while node.kind() == "aten::detach":  # `torch.tensor` ends with one
        node = node.input().node()
    tracing.run().state(_Asked).by_node.append((node, value))
    return result


def _follow(graph: Graph) -> bool:
    """Not before now: the nodes of an autograd Function move to a graph of their own, and are gone from this one."""
    has_changed, is_static = False, static.choice().needs is static.Needs.EVERYTHING
    for node, value in tracing.run().state(_Asked).by_node:
        try:
            inputs = list(node.inputs()) if value.node().isBefore(node) else []
        except RuntimeError:
            continue
        for place, given in enumerate(inputs):
            if given.type().kind() == "DeviceObjType" and given.node().kind() == "prim::Constant":
                if is_static:
                    _assume_devices(graph, node)
                    return False
                journal.changing(node)
                node.replaceInput(place, graphs.insert(graph, node, "prim::device", [value], given.type()))
                has_changed = True
    return has_changed


def _assume_devices(graph: Graph, asking: Node) -> None:
    """A model that is moved gets its inputs on the new device, so it is enough to test those."""
    end, truth = graph.return_node(), torch._C.BoolType.get()
    for tensor in trees.tensors(tracing.recording().inputs):
        device = graphs.insert(graph, end, "prim::device", [tracing.value_of(tensor)], torch._C.DeviceObjType.get())
        is_same = graphs.insert(graph, end, "aten::eq", [device, tensor.device], truth)
        marker = graphs.insert(graph, end, "aten::__not__", [is_same], truth)
        static.assume(f"an input on the device {tensor.device}", marker, places.of_users_node(asking))


def probe() -> None:
    traced = jit.function("trace")(lambda x: torch.ones(2, device=x.device), (torch.ones(2),))
    if traced(torch.empty(2, device="meta")).device.type != "meta":
        raise AssertionError("the example's device is fixed")
