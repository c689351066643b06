"""A node as the call that it was: the op's overload, and arguments like the example's."""

from __future__ import annotations

import math
import operator
from typing import Mapping, NamedTuple

import torch

from torchshims.capture import graphs, tracing, trees
from torchshims.core.aliases import DType, Function, Passed, Tensor, Value
from torchshims.shims.onnx._rules.table import NotCovered
from torchshims.shims.onnx.onnx_ops import inferred
from torchshims.shims.onnx.onnx_ops.terms import Op, Term

_DTYPES = dict(
    zip(
        "Byte Char Short Int Long Half Float Double ComplexHalf ComplexFloat ComplexDouble Bool".split(),
        graphs.dtypes(),
    )
)
_DTYPES["BFloat16"] = torch.bfloat16
_NUMBERS: dict[str, Function] = {
    "IntType": int,
    "SymIntType": int,
    "BoolType": bool,
    "FloatType": float,
    "NumberType": lambda number: number,
}
_GUESS = 5  # for a size that is not known. torch treats 0 and 1 apart, also as the difference of two sizes.
_OF_ONE = ("detach", "to", "clone", "floor", "ceil", "trunc")
_ARITHMETIC: dict[str, Function] = dict(
    add=operator.add, sub=operator.sub, mul=operator.mul, neg=operator.neg, remainder=operator.mod
)
_ARITHMETIC.update(
    floor_divide=operator.floordiv, floordiv=operator.floordiv, truediv=operator.truediv, rsub=lambda a, b: b - a
)


class Input:
    """An argument that the graph computes. `fixed` says of each axis whether it has one size on every input."""

    def __init__(self, value: Value, example: Tensor, is_number: bool) -> None:
        self.value, self.example, self.is_number = value, example, is_number
        sizes = value.type().varyingSizes() if value.type().kind() == "TensorType" else None
        self.may_vary = not is_number and inferred.may_vary(value)
        has_rank = sizes is not None and len(sizes) == example.dim() and not self.may_vary
        self.fixed = [each is not None for each in sizes or ()] if has_rank else [False] * example.dim()


class NodeCall(NamedTuple):
    schema: Passed
    arguments: list[Passed]  # in the schema's order: constants, Inputs, and lists of those

    def inputs(self) -> list[Input]:
        return trees.find(self.arguments, Input)

    def given(self, tensors: list[Passed]) -> list[Passed]:
        """The arguments, with these for the `inputs`."""
        remaining = iter(tensors)
        return trees.replace(self.arguments, lambda each: next(remaining) if type(each) is Input else each)


def dtype_of(value: Value) -> DType:
    """None for what is no tensor."""
    return _DTYPES.get(value.type().scalarType()) if value.type().kind() == "TensorType" else None


def of(op: Op, inputs: list[Value], complex_dtypes: Mapping[int, DType]) -> NodeCall:
    """The exporter has made a tensor of each number by now, so the node no longer tells its overload."""
    pairs = list(zip(op.node.inputs(), inputs))
    schemas = [each for each in torch._C._jit_get_schemas_for_operator(f"aten::{op.name}") if _is_for_tensors(each)]
    fits = [(_fit(each.arguments, pairs), -place) for place, each in enumerate(schemas)]
    if not fits or not max(fits)[0]:
        raise NotCovered("these arguments")
    schema = schemas[-max(fits)[1]]
    given = [_argument(op, each.name, each.type, *pair, complex_dtypes) for each, pair in zip(schema.arguments, pairs)]
    return NodeCall(schema, given + [each.default_value for each in schema.arguments[len(given) :]])


def _is_for_tensors(schema: Passed) -> bool:
    """Not one that writes to an argument, has named axes, or computes with TorchScript's numbers."""
    return "Tensor" in str(schema) and "!" not in str(schema) and "name" not in schema.overload_name.lower()


def _constant(old: Value, new: Value) -> Passed:
    """`...` if it is none."""
    if old.type().kind() == "NoneType" or old.node().mustBeNone():
        return None
    if old.type().kind() == "DeviceObjType":
        return torch.device("cpu")
    node = new.node()
    if node.kind() != "onnx::Constant":
        return ...
    kind = node.kindOf("value")  # On torch 1.11, a list of ints may not be a tensor yet.
    return (
        torch.tensor(getattr(node, kind)("value"), dtype=torch.int64, device="cpu")
        if kind == "is"
        else getattr(node, kind)("value")
    )


def _fit(parameters: list[Passed], pairs: list[tuple[Value, Value]]) -> float:
    """Above 0 if they fit. A constant is more likely a number, and a computed value a tensor."""
    if len(parameters) != len(pairs):
        return 0
    scores = [_score(each.type, old, new) for each, (old, new) in zip(parameters, pairs)]
    return 1 + sum(scores) if all(scores) else 0


def _score(wanted: Passed, old: Value, new: Value) -> int:
    kind, constant = old.type().kind(), _constant(old, new)
    if constant is None:
        return int(wanted.kind() == "OptionalType" or wanted.kind() == "TensorType")
    wanted = wanted.getElementType() if wanted.kind() == "OptionalType" else wanted
    if kind == "ListType":
        return int(wanted.kind() == kind and ("Tensor" in str(wanted)) == ("Tensor" in str(old.type())))
    if kind != "TensorType" and kind not in _NUMBERS:
        return int(wanted.kind() == kind)
    is_scalar = kind != "TensorType" or not old.type().dim()
    if wanted.kind() in _NUMBERS:
        is_float = getattr(constant, "is_floating_point", bool)()
        return (
            0
            if not is_scalar or (is_float and wanted.kind() in ("IntType", "BoolType"))
            else 1
            if constant is ...
            else 3
        )
    return 2 if wanted.kind() == "TensorType" else 0


def _argument(op: Op, name: str, wanted: Passed, old: Value, new: Value, complex_dtypes: Mapping[int, DType]) -> Passed:
    constant = _constant(old, new)
    if not isinstance(constant, (torch.Tensor, type(...))):
        return constant
    wanted = wanted.getElementType() if wanted.kind() == "OptionalType" else wanted
    if wanted.kind() == "ListType":
        if constant is not ...:
            return constant.tolist()
        if new.node().kind() != "prim::ListConstruct":
            raise NotCovered("a list that is computed")
        olds = old.node().inputs() if old.node().kind() == new.node().kind() else new.node().inputs()
        return [
            _argument(op, "", wanted.getElementType(), *pair, complex_dtypes) for pair in zip(olds, new.node().inputs())
        ]
    if wanted.kind() in _NUMBERS and new.unique() not in complex_dtypes:
        if constant is ...:
            is_int = _NUMBERS[wanted.kind()] is int  # The exporter has dropped the cast to that.
            given = Term(op, new, old).to(torch.int64).value if is_int else new
            dtype = torch.int64 if is_int else dtype_of(new) or dtype_of(old)
            return Input(given, torch.tensor(_number(old), device="cpu").to(dtype), True)
        return graphs.dtypes()[int(constant)] if name == "dtype" else _NUMBERS[wanted.kind()](constant.item())
    if wanted.kind() in _NUMBERS:
        return old.node().t("value").item()
    dtype = complex_dtypes.get(new.unique()) or dtype_of(old) or dtype_of(new)
    if dtype is None:
        raise NotCovered("a tensor of this dtype, or of an unknown one")
    return Input(new, torch.zeros((), dtype=dtype, device="cpu").expand(_shape(old, new)), False)


def _shape(old: Value, new: Value = None) -> list[int]:
    """The example's. The exporter has made the graph's inputs dynamic by now, and `onnx-shapes` may have done more."""
    types = [each.type() for each in (old, new) if each and each.type().kind() == "TensorType"]
    known = [each.varyingSizes() for each in types if each.dim() is not None]
    if not known:
        raise NotCovered("a tensor of unknown rank")
    if None in known[0] and old.node().kind() == "prim::Param":
        examples = tracing.recording().inputs or trees.tensors(tracing.run().state(tracing.Export).args)
        if old.offset() < len(examples) and examples[old.offset()].dim() == len(known[0]):
            return [size or example for size, example in zip(known[0], examples[old.offset()].shape)]
    return [_GUESS if size is None else size for size in known[0]]


def _number(old: Value) -> Passed:
    """The example's value of a size, or of a sum of sizes. Any other only has to be valid."""
    node, name = old.node(), old.node().kind().partition("::")[2]
    inputs = list(node.inputs())
    if name == "Constant":
        return node.t("value").item()
    if name == "size" and len(inputs) == 2:
        return _shape(inputs[0])[_number(inputs[1])]
    if name in _ARITHMETIC:
        return _ARITHMETIC[name](*map(_number, inputs[:2]))
    if name == "div":
        rounds = len(inputs) > 2 and not inputs[2].node().mustBeNone()
        return _ARITHMETIC["floordiv" if rounds else "truediv"](*map(_number, inputs[:2]))
    return getattr(math, name, operator.pos)(_number(inputs[0])) if name in _OF_ONE else 1
