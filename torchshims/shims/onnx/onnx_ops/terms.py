"""What the rules are written in: ONNX values with operators, alike at every opset from 11."""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

import torch

from torchshims.capture import tracing
from torchshims.core.aliases import DType, Function, Graph, Node, Passed, Value
from torchshims.shims.onnx._rules.table import NotCovered, nesting

# By ONNX's number for each, and by TorchScript's name.
_NAMES = {1: "Float", 2: "Byte", 3: "Char", 5: "Short", 6: "Int", 7: "Long", 9: "Bool", 10: "Half", 11: "Double"}
_NAMES[16] = "BFloat16"
DTYPES = {name: getattr(torch, f"{name}Tensor").dtype for name in _NAMES.values()}
CODES = {DTYPES[name]: code for code, name in _NAMES.items()}
_SETTERS = {torch.Tensor: "t_", list: "is_", int: "i_", float: "f_", str: "s_"}  # by the type of an attribute
_TESTS = ("Less", "Greater", "Equal", "IsNaN")


class Rule(NamedTuple):
    """Both functions take the `Op`, and then the op's arguments: Terms, lists of them, or None."""

    names: Sequence[str]
    convert: Function
    is_wrong: Callable[..., object] = lambda op, *args: False  # whether torch's rule would be, with no error


class Op:
    """The node that is being converted. `op.Add(a, b)` adds an ONNX node with the dtype of its first input."""

    def __init__(self, name: str, graph: Graph, node: Node, inputs: Sequence[Value], stock: Function) -> None:
        self.name, self.node, self.opset = name, node, tracing.opset()
        self.graph, self._inputs, self._stock = graph, inputs, stock

    @property
    def dtype(self) -> DType:
        """Of eager's result."""
        return Term(self, None, next(self.node.outputs())).dtype

    def has_empty_example(self) -> bool:
        """Inside a rule, the tensors that the rule was given count too."""
        given = self.node.owningBlock().inputs() if nesting() else ()
        types = (each.type() for each in (next(self.node.outputs()), *given))
        return any(each.kind() == "TensorType" and 0 in (each.varyingSizes() or ()) for each in types)

    def arguments(self) -> list[Passed]:
        return [self._argument(new, old) for new, old in zip(self._inputs, self.node.inputs())]

    def _argument(self, new: Value, old: Value) -> Passed:
        if new is None or new.node().mustBeNone():
            return None
        if new.node().kind() == "prim::ListConstruct":
            olds = old.node().inputs() if old.node().kind() == new.node().kind() else new.node().inputs()
            return [self._argument(*pair) for pair in zip(new.node().inputs(), olds)]
        return Term(self, new, old)

    def stock(self, *args: Term) -> list[Term]:
        """torch's rule, with these in place of the first arguments."""
        given = [*(arg.value for arg in args), *self._inputs[len(args) :]]
        results = self._stock(*given)
        if results is None:
            raise NotCovered("what torch's own rule refuses")
        return [each and Term(self, each) for each in (results if isinstance(results, (tuple, list)) else [results])]

    def __getattr__(self, kind: str) -> Callable[..., Term]:
        return lambda *inputs, **attributes: self.add(kind, inputs, **attributes)

    def add(self, kind: str, inputs: Sequence[Term], dtype: DType = None, **attributes: object) -> Term:
        node = self.graph.insertNode(self.graph.create(f"onnx::{kind}", [each.value for each in inputs]))
        for name, value in attributes.items():
            getattr(node, _SETTERS[type(value)])(name, value)
        torch._C._jit_pass_onnx_node_shape_type_inference(node, {}, self.opset)
        return Term(self, node.output(), dtype=dtype or (torch.bool if kind in _TESTS else inputs[0].dtype))

    def term(self, value: object, dtype: DType = torch.int64) -> Term:
        """A Term of this dtype, from a Term, a number or a list of numbers."""
        if isinstance(value, Term):
            return value.to(dtype)
        return self.add("Constant", [], dtype, value=torch.tensor(value, dtype=dtype, device="cpu"))

    def vector(self, sizes: Sequence[object]) -> Term:
        return self.Concat(*(self.term(size).unsqueeze(0) for size in sizes), axis=0)

    def range(self, count: object) -> Term:
        return self.Range(self.term(0), self.term(count), self.term(1))


def _operator(kind: str) -> Callable[[Term, Passed], Term]:
    return lambda left, right: left.op.add(kind, [left, left.op.term(right, left.dtype)])


class Term:
    """`/` truncates ints, as ONNX does. `old` is the traced value, which knows the example's dtype and rank."""

    def __init__(self, op: Op, value: Value, old: Value = None, dtype: DType = None) -> None:
        self.op, self.value, self._dtype = op, value, dtype
        self._types = [each.type() for each in (value, old) if each and each.type().kind() == "TensorType"]

    @property
    def dtype(self) -> DType:
        names = (each.scalarType() for each in self._types)
        dtype = self._dtype or next((DTYPES[name] for name in names if name in DTYPES), None)
        if dtype is None:
            raise NotCovered("a tensor of this dtype, or of an unknown one")
        return dtype

    @property
    def rank(self) -> int:
        rank = next((each.dim() for each in reversed(self._types) if each.dim() is not None), None)
        if rank is None:
            raise NotCovered("a tensor of unknown rank")
        return int(rank)

    def known(self) -> Passed:
        """The Python value of a constant."""
        node = self.value.node()
        if node.kind() != "onnx::Constant":
            raise NotCovered("an option that is computed")
        kind = node.kindOf("value")  # On torch 1.11, a list of ints may not be a tensor yet.
        return node.t("value").tolist() if kind == "t" else getattr(node, kind)("value")

    def to(self, dtype: DType) -> Term:
        return self if dtype == self.dtype else self.op.add("Cast", [self], dtype, to=CODES[dtype])

    def size(self, axis: int) -> Term:
        return self.shape().gather(0, self.op.term(axis))

    def shape(self) -> Term:
        return self.op.add("Shape", [self], torch.int64)

    def gather(self, axis: int, index: Term) -> Term:
        return self.op.Gather(self, index, axis=axis)

    def reshape(self, *sizes: object) -> Term:
        """No size may be -1. Before opset 14, ONNX's Reshape reads a 0 as the input's size at that place."""
        op, shape = self.op, self.op.vector(sizes)
        if self.is_empty():  # torch's shape inference would divide by zero, which kills the process
            zero = op.Concat(op.Flatten(self, axis=0), op.term([[0]], self.dtype), axis=1)
            return op.Expand(zero.squeeze(0, 1), shape)  # that raises if the exporter was wrong about the size
        if op.opset >= 14:
            return op.Reshape(self, shape, allowzero=1)
        if not op.has_empty_example():
            return op.Reshape(self, shape)
        # The first 0 is inferred, and the others are broadcast. Only for an empty example, as quantizers fail on it.
        is_first = op.CumSum((shape < 1).to(torch.int64), op.term(0)) < 2
        return op.Expand(op.Reshape(self, (shape < 1).where(is_first.where(op.term(-1), 1), shape)), shape)

    def is_empty(self) -> bool:
        """Whether the exporter takes one of its sizes for a fixed 0."""
        return 0 in (self.value.type().varyingSizes() or ())

    def _along(self, kind: str, input_since: int, axes: Sequence[int], **attributes: int) -> Term:
        if self.op.opset < input_since:
            return self.op.add(kind, [self], axes=list(axes), **attributes)
        return self.op.add(kind, [self, self.op.term(list(axes))], **attributes)

    def unsqueeze(self, *axes: int) -> Term:
        return self._along("Unsqueeze", 13, axes) if axes else self

    def squeeze(self, *axes: int) -> Term:
        return self._along("Squeeze", 13, axes) if axes else self

    def sum(self, *axes: int, keep: bool = False) -> Term:
        return self._along("ReduceSum", 13, axes, keepdims=int(keep))

    def max(self, *axes: int, keep: bool = False) -> Term:
        return self._along("ReduceMax", 18, axes, keepdims=int(keep))

    def where(self, chosen: object, other: Passed) -> Term:
        """With this as the condition. onnxruntime has no Where for the narrow types."""
        dtype = (chosen if isinstance(chosen, Term) else other).dtype
        wide = dtype if dtype.is_floating_point else torch.int64
        return self.op.add("Where", [self, self.op.term(chosen, wide), self.op.term(other, wide)], wide).to(dtype)

    def is_nan(self) -> Term:
        return ~self.equals(self)

    def __neg__(self) -> Term:
        return self * -1

    def __invert__(self) -> Term:
        return self.op.Not(self)

    __add__, __sub__, __mul__, __truediv__, __mod__ = map(_operator, ("Add", "Sub", "Mul", "Div", "Mod"))
    equals = _operator("Equal")
    __lt__, __gt__, __and__, __or__, __xor__ = map(_operator, ("Less", "Greater", "And", "Or", "Xor"))


def items(listed: Passed) -> list[Passed]:
    """A list argument, which may have come as one constant. Each item is an int or a Term."""
    if isinstance(listed, Term):
        return list(listed.known()) if isinstance(listed.known(), list) else [listed.known()]
    return [each.known() if each.value.node().kind() == "onnx::Constant" and not each.rank else each for each in listed]


def constants(listed: object) -> list[int]:
    return [each.known() if isinstance(each, Term) else each for each in items(listed)]


def values_of(result: Passed) -> Passed:
    return result.value if isinstance(result, Term) else tuple(each and each.value for each in result)
