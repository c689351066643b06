"""Helps the TorchScript-based exporter with our loops, also with those of a trace that is exported later."""

from __future__ import annotations

from typing import Sequence

import torch

from torchshims.capture import graphs, tracing
from torchshims.core import frames
from torchshims.core.aliases import Graph, Node, Owner, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.flow.traced import reading, spans

# A loop is known by the names of its parameters, which a saved trace keeps.
_PREFIX = "torchshims_"
INDEX, CARRIED = f"{_PREFIX}step", f"{_PREFIX}state"
_OURS = "torchshims_loop"  # an attribute, which lasts until the file is written


def apply(patches: Patches) -> None:
    tracing.while_converting(patches, _swap)


def split_gates(graph: Graph, step: Sequence[Node]) -> None:
    """The exporter cuts a cell's gates apart only if it knows their size. The weights fix that."""
    for node in [each for outer in step for each in reading.with_inner(outer) if each.kind() == "aten::unsafe_chunk"]:
        gates, count, axis = graphs.inputs_of(node)
        if frames.is_torchs(graphs.source_stack(node)[0]) and gates.isCompleteTensor():
            size = gates.type().sizes()[axis.toIValue()] // count.toIValue()
            graphs.replace(
                node, graphs.insert(graph, node, "aten::unsafe_split", [gates, size, axis], node.output().type())
            )


def idle_squeezes(step: Sequence[Node]) -> list[Node]:
    """Those that keep their axis on the example. In a loop, the exporter would take it that they drop it."""
    squeezes = [node for node in step if node.kind() == "aten::squeeze" and tracing.for_onnx()]
    given = (node for node in squeezes if node.inputsSize() == 2 and type(node.inputsAt(1).toIValue()) is int)
    return [node for node in given if graphs.source(node).type().dim() == node.output().type().dim() != 0]


def _swap(patches: Patches, exporter: Owner) -> None:
    patches.hook(torch._C, "_jit_pass_onnx_block", _convert)


def _convert(call: Call) -> object:
    """The exporter gives a parameter the shape that it has before the first step, and folds what reads that."""
    old, new = call.args[:2]
    loop = old.owningNode()
    if (
        loop is None
        or loop.kind() != "prim::Loop"
        or not any(each.debugName().startswith(_PREFIX) for each in old.inputs())
    ):
        return call.unchanged()
    for parameter, result in zip(list(old.inputs())[1:], loop.outputs()):
        _loosen(parameter, result if _has_rank(result) else parameter)
    converted = call.unchanged()
    for end, result in zip(list(new.outputs())[1:], loop.outputs()):
        _loosen(end, result if _has_rank(result) else end)  # With no step, the result is the first value.
    new.owningNode().i_(_OURS, 1)
    return converted


def _has_rank(value: Value) -> bool:
    return bool(value.type().kind() == "TensorType" and value.type().dim() is not None and value.type().scalarType())


def _loosen(value: Value, like: Value) -> None:
    if _has_rank(like) and like.type().dim():
        value.setType(spans.loosened(like.type()))


def finish(graph: Graph, squeezes: set[Node]) -> None:
    """Just before the file is written. `squeezes` are the `If`s that the exporter has made of that op."""
    for loop in (each for each in graphs.find(graph, "onnx::Loop") if each.hasAttribute(_OURS)):
        loop.removeAttribute(_OURS)
        (block,) = loop.blocks()
        for place in reversed(range(loop.outputsSize())):
            _scan(graph, loop, block, place)
        for branch in filter(squeezes.__contains__, block.findAllNodes("onnx::If")):
            _gather(graph, next(next(branch.blocks()).outputs()).node())
        index = next(block.inputs())
        if index.uses():  # In OpenCV it has an axis, which all that it indexes would get too.
            scalar = graph.create("onnx::Squeeze").insertBefore(next(block.nodes()))
            index.replaceAllUsesWith(scalar.output().setType(index.type()))
            scalar.addInput(index)
        for parameter in block.inputs():  # They have got the shapes of the first values again.
            _loosen(parameter, parameter)
        end, seen = block.returnNode(), set(block.inputs())
        for place, value in enumerate(graphs.inputs_of(end)):
            # As for an `If`: a runtime holds a block to the shapes that it declares, and wants results of its own.
            if value in seen or value.node().owningBlock() is not block:
                value = graphs.insert(graph, end, "onnx::Identity", [value], value.type())
                end.replaceInput(place, value)
            seen.add(value)
            _loosen(value, value)


def _gather(graph: Graph, squeeze: Node) -> None:
    """A runtime may know more sizes than the exporter does, and then refuses a Squeeze that would never run."""
    with tracing.paused():
        (axis,) = (
            getattr(squeeze, "is")("axes")
            if squeeze.hasAttribute("axes")
            else squeeze.inputsAt(1).node().t("value").tolist()
        )
        first = graph.create("onnx::Constant").t_("value", torch.tensor(0, device="cpu")).insertBefore(squeeze)
    gather = graphs.insert(
        graph, squeeze, "onnx::Gather", [squeeze.inputsAt(0), first.output()], squeeze.output().type()
    )
    gather.node().i_("axis", axis)
    graphs.replace(squeeze, gather)


def _scan(graph: Graph, loop: Node, block: Graph, place: int) -> None:
    """A sequence that is only stacked becomes a scan output. To add to a sequence takes longer with each item."""
    result, adding = loop.outputsAt(place), block.returnNode().inputsAt(place + 1).node()
    if adding.kind() != "onnx::SequenceInsert" or adding.inputsSize() != 2 or len(adding.output().uses()) != 1:
        return
    first, parameter, stacks = (
        loop.inputsAt(place + 2),
        list(block.inputs())[place + 2],
        [use.user for use in result.uses()],
    )
    is_plain = first.node().kind() == "onnx::SequenceEmpty" and [use.user for use in parameter.uses()] == [adding]
    if not is_plain or not stacks or not all(map(_stacks, stacks)):
        return
    block.registerOutput(adding.inputsAt(1))
    scanned = loop.addOutput().setType(stacks[0].output().type())
    for node in stacks:  # The name may be that of an output of the file.
        name = node.output().debugName()
        copy = graphs.insert(graph, node, "onnx::Identity", [scanned], scanned.type())
        graphs.replace(node, copy)
        copy.setDebugName(name if not name.isdigit() else f"stacked_{name}")
    block.returnNode().removeInput(place + 1)
    adding.destroy()
    block.paramNode().eraseOutput(place + 2)
    loop.eraseOutput(place)
    loop.removeInput(place + 2)
    if not first.uses():
        first.node().destroy()


def _stacks(node: Node) -> bool:
    is_stack = node.kind() == "onnx::ConcatFromSequence" and node.hasAttribute("new_axis") and node.i("new_axis")
    return bool(is_stack) and node.i("axis") == 0
