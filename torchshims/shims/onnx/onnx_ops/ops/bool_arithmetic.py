"""Arithmetic and choice among bool tensors, which ONNX or onnxruntime lacks. torch's rule gets ints instead."""

from __future__ import annotations

import torch

from torchshims.core.aliases import Passed
from torchshims.core.shim import torch_is_before
from torchshims.shims.onnx.onnx_ops.ops import extremes
from torchshims.shims.onnx.onnx_ops.terms import NotCovered, Op, Rule, Term

# For each op, the places of the arguments that hold its values.
VALUES = dict(
    add=(0, 1),
    mul=(0, 1),
    where=(1, 2),
    masked_fill=(0,),
    cumsum=(0,),
    max=(0,),
    min=(0,),
    amax=(0,),
    amin=(0,),
    argmax=(0,),
    argmin=(0,),
)


def _is_of_two(op: Op, args: tuple[Term, ...]) -> bool:
    return op.name in ("max", "min") and len(args) == 2


def convert(op: Op, *args: Term) -> Passed:
    if _is_of_two(op, args):
        return extremes.convert(op, *args)
    if _is_widened(op):
        return op.stock(*(arg.to(torch.int64) for arg in args[:2]))[0].to(op.dtype)
    if not has_bools(op, *args):
        raise NotCovered("these arguments")
    wide = torch.int64 if op.name == "cumsum" else torch.int32
    places = VALUES[op.name]
    given = [arg.to(wide) if place in places else arg for place, arg in enumerate(args[: places[-1] + 1])]
    first, *others = op.stock(*given)
    return [first.to(op.dtype), *others]


def _is_widened(op: Op) -> bool:
    """The exporter makes an int64 of a number and a narrower int with no axes."""
    is_narrow = op.name in ("add", "mul") and op.dtype in (torch.int32, torch.int16, torch.int8, torch.uint8)
    return is_narrow and next(op.node.outputs()).type().dim() == 0


def has_bools(op: Op, *args: Term) -> bool:
    if _is_widened(op):
        return True
    if _is_of_two(op, args):
        return extremes.is_refused(op, *args)
    if op.name == "mul" and not torch_is_before("1.13"):  # from then on it is an And
        return False
    if op.name == "cumsum" and args[2] is not None:  # torch casts to that dtype
        return False
    return all(place < len(args) and args[place].dtype == torch.bool for place in VALUES[op.name])


RULE = Rule(list(VALUES), convert, has_bools)
