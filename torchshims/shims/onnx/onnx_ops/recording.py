"""Traces a function in place of a node, and has the exporter convert what that gives."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from typing import Callable, Sequence

import torch

from torchshims.capture import tracing, trees
from torchshims.core.aliases import Function, Graph, Node, Passed, Tensor, Value
from torchshims.shims.onnx._rules import tools
from torchshims.shims.onnx._rules.table import NotCovered
from torchshims.shims.onnx.onnx_ops.calls import Input

Converter = Callable[[Node, Sequence[Value]], Passed]  # as the exporter's step for one node


def traced(function: Function, inputs: Sequence[Input]) -> Graph:
    """In a model that was scripted or traced before, the example's sizes are not known, and the guesses may not fit."""
    sizes = sorted({size for each in inputs for size in each.example.shape})
    try:
        return _traced(function, inputs, None)
    except (RuntimeError, IndexError):
        for size in sizes:
            with contextlib.suppress(RuntimeError, IndexError):
                return _traced(function, inputs, size)
        raise


def _traced(function: Function, inputs: Sequence[Input], dynamic_size: int | None) -> Graph:
    """With no shim and no guard, so the function must not take a size for a Python number."""
    is_static = all(all(each.fixed) and not each.is_number for each in inputs)
    fixed: dict[int, list[bool]] = {}

    def run(*tensors: Tensor) -> tuple[Tensor, ...]:
        fixed.update((id(tensor), each.fixed) for tensor, each in zip(tensors, inputs))
        return tuple(trees.tensors(function(list(tensors))))

    token = tools.is_fixed.set(lambda x, axis: is_static or (id(x) in fixed and fixed[id(x)][axis]))
    try:
        with warnings.catch_warnings(record=True) as seen, torch.no_grad():
            warnings.simplefilter("always")
            examples = [each.example.clone() if each.is_number else _filled(each, dynamic_size) for each in inputs]
            trace = inspect.unwrap(torch._C._create_graph_by_tracing)
            graph = trace(run, examples, lambda tensor: "", False, True)[0]
    finally:
        tools.is_fixed.reset(token)
    if any(str(each.message).startswith(("Converting a tensor", "Iterating", "Using len")) for each in seen):
        raise NotCovered("an option that is computed")
    torch._C._jit_pass_lower_all_tuples(graph)
    if is_static and not any(graph.findNode(f"aten::{name}") for name in ("nonzero", "index", "_unique2")):
        torch._C._jit_pass_peephole(graph, False)  # That makes a constant of each size.
    torch._C._jit_pass_dce(graph)
    torch._C._jit_pass_onnx_preprocess(graph)
    torch._C._jit_pass_prepare_division_for_onnx(graph)
    torch._C._jit_pass_erase_number_types(graph)
    return graph


def _filled(given: Input, dynamic_size: int | None) -> Tensor:
    """With values that every op takes: ints are indices, and a matrix can be inverted."""
    sizes = zip(given.example.shape, given.fixed)
    example = given.example.new_zeros(()).expand([size if fixed else dynamic_size or size for size, fixed in sizes])
    if not example.is_floating_point() and not example.is_complex():
        return torch.zeros(example.shape, dtype=example.dtype, device="cpu")
    steps = torch.arange(1, example.numel() + 1, dtype=torch.float64, device="cpu")
    return (steps * steps).sin().abs().reshape(example.shape).to(example.dtype)


def converted(graph: Graph, inputs: Sequence[Value], target: Graph, convert: Converter) -> list[Value]:
    """Node by node. The exporter's pass for a whole graph would clear what it knows of the model's own."""
    values = {old.unique(): new for old, new in zip(graph.inputs(), inputs)}
    for node in graph.nodes():
        given = [values[each.unique()] for each in node.inputs()]
        if node.kind() == "prim::ListUnpack" and given[0].node().kind() == "prim::ListConstruct":
            results = list(given[0].node().inputs())
        elif _lists_constant_ints(node):
            ints = [int(each.node().t("value")) for each in node.inputs()]
            constant = target.create("onnx::Constant").t_("value", torch.tensor(ints, dtype=torch.int64, device="cpu"))
            results = target.insertNode(constant).output()
            torch._C._jit_pass_onnx_node_shape_type_inference(constant, {}, tracing.opset())
            results.inferTypeFrom(constant.t("value"))
        else:
            results = convert(node, given)
        if results is None:  # The exporter leaves lists and None as they are.
            if not node.kind().startswith("prim::"):
                raise NotCovered(f"this opset, which has no {node.kind()}")
            results = list(target.insertNode(target.createClone(node, lambda old: values[old.unique()])).outputs())
        for old, new in zip(node.outputs(), results if isinstance(results, (tuple, list)) else [results]):
            values[old.unique()] = new
            if new is not None and old.type().kind() == new.type().kind() == "TensorType":
                complete_type(old.type(), new)
    return [values[each.unique()] for each in graph.outputs()]


def _lists_constant_ints(node: Node) -> bool:
    """The exporter infers no sizes from such a list, and takes an empty one for a list of tensors."""
    if node.kind() != "prim::ListConstruct":
        return False
    has_ints = node.output().type().getElementType().kind() == "IntType"
    return all(has_ints and each.node().kind() == "prim::Constant" for each in node.inputs())


def complete_type(traced: Passed, value: Value) -> None:
    """torch's rules need a dtype and a rank, also where ONNX cannot infer them."""
    inferred = value.type()
    if traced.dim() is not None and (inferred.dim() is None or inferred.scalarType() is None):
        value.setType(traced.with_sizes(inferred.varyingSizes() or [None] * traced.dim()))
