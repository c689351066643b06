"""Python's `min` and `max` in a trace. On stock torch the operand that wins on the example always wins."""

from __future__ import annotations

import functools
from typing import Sequence

import torch

from torchshims.capture import exits, numbers, shadows, sizes, tracing
from torchshims.capture.exits import Way
from torchshims.capture.numbers import arguments, conversions
from torchshims.core.aliases import Passed, Tensor
from torchshims.core.calls import Call


def origin(listed: object) -> Tensor:
    """The tensor behind a list from `.tolist()`, or None."""
    run = tracing.TRACER.current() if issubclass(type(listed), list) and type(listed) is not list else None
    return exits.origins.tensor_of(run, listed) if run else None


def has_tensors(args: Sequence[object]) -> bool:
    kinds = set(map(type, shadows.operands(args)))
    return any(issubclass(kind, torch.Tensor) for kind in kinds) or origin(args[0]) is not None


def of(name: str, call: Call, *args: Passed, **kwargs: Passed) -> object:
    if set(kwargs) - {"default"}:
        result = None
    elif len(args) == 1 and origin(args[0]) is not None:
        result = conversions.here(Way.TOLIST, "pos", lambda plain: plain, [_of_vector(name, origin(args[0]))])
        if result is not None:
            exits.origins.serve(tracing.run(), args[0])
    elif len(args) == 1 and shadows.operands(args) is args:
        result = _of_vector(name, args[0]) if conversions.varies(args[0]) and _is_vector(args[0]) else None
    else:
        result = _of_several(name, list(shadows.operands(args)))
    return call.unchanged() if result is None else result


def _is_vector(tensor: Tensor) -> bool:
    with tracing.paused():
        return bool(tensor.dim() == 1 and tensor.numel() and tensor.dtype != torch.bool)


def _of_vector(name: str, vector: Tensor) -> Tensor:
    if vector.is_floating_point():  # Python passes over a NaN, unless it comes first
        vector = torch.where(vector == vector, vector, vector[0])
    return getattr(vector, name)()


def _of_several(name: str, operands: list[Passed]) -> Passed:
    function = min if name == "min" else max
    tensors = [each for each in operands if issubclass(type(each), torch.Tensor) and not numbers.among([each])]
    real = [tensor for tensor in tensors if not sizes.is_size(tensor)]  # those that are tensors in eager code too
    if real:
        if any(type(each) is not torch.Tensor or each.dim() or each.dtype != real[0].dtype for each in real):
            return None
        in_eager = arguments.mapped(operands, lambda entry: entry.plain, sizes_too=True)
        if not all(isinstance(each, (torch.Tensor, int, float)) for each in in_eager):
            return None
        with tracing.paused():
            if isinstance(function(in_eager), torch.Tensor):
                dtypes = {torch.result_type(real[0], each) for each in in_eager}
            else:
                dtypes = set()
        if dtypes:  # a tensor wins, so the model goes on with one
            is_sound = dtypes == {real[0].dtype} and real[0].dtype in (
                torch.int32,
                torch.int64,
                torch.float32,
                torch.float64,
            )
            return _chosen(name, operands, real[0]) if is_sound and any(map(conversions.varies, tensors)) else None
    return conversions.here(Way.BOOL, name, lambda *plains: function(plains), operands)


def _chosen(name: str, operands: list[Passed], like: Tensor) -> Tensor:
    def as_tensor(operand: Passed) -> Tensor:
        with tracing.paused():
            tensor = operand if issubclass(type(operand), torch.Tensor) else like.new_tensor(operand)
        return tensor.to(like.device, like.dtype)

    def choose(best: Tensor, other: Tensor) -> Tensor:
        return torch.where(other < best if name == "min" else other > best, other, best)

    return functools.reduce(choose, map(as_tensor, operands))
