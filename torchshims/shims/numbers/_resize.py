"""`F.interpolate` with a `scale_factor` that is computed from sizes."""

from __future__ import annotations

import functools
import math
import operator

import torch

from torchshims.capture import numbers, sizes, tracing, trees
from torchshims.capture.numbers import arguments, fixing, ledger, number, rebinding
from torchshims.capture.numbers.ledger import Entry
from torchshims.core.aliases import Function, Graph, Passed, Tensor, Value
from torchshims.core.calls import Call

_ONNX_MODES = dict(nearest="nearest", linear="linear", bilinear="linear", trilinear="linear", bicubic="cubic")


def interpolate(
    call: Call, input: Tensor, size: Passed = None, scale_factor: Passed = None, *args: object, **options: object
) -> Tensor:
    is_listed = isinstance(scale_factor, (tuple, list))
    scales = list(scale_factor) if is_listed else [scale_factor] * (input.dim() - 2)
    if not numbers.among(scales) and not any(map(sizes.is_size, scales)):
        return call.unchanged()

    options.update(zip(("mode", "align_corners", "recompute_scale_factor", "antialias"), args))
    plain = arguments.mapped(scales, lambda entry: float(entry.plain), sizes_too=True)
    scales = arguments.fixed(scales, functools.partial(fixing.fixed, is_option=True), sizes_too=True)
    if not trees.tensors(scales):
        with call.checking():
            return call.stock(input, size, _for_float32(input, plain) if tracing.for_onnx() else plain, **options)
    with tracing.paused(), call.checking():
        example = call.stock(input.detach(), size, plain, **options)
    pairs = zip(input.shape[2:], scales)
    shape = [number.apply("floor", math.floor, [number.apply("mul", operator.mul, pair)]) for pair in pairs]
    shape = arguments.mapped(shape, arguments.as_tensor)
    mode = options.get("mode", "nearest")
    if options.pop("recompute_scale_factor", None) or options.get("align_corners") or mode == "area":
        return call.stock(input, shape, **options)  # these go by the size alone
    operands = list(map(number.operand_of, scales))
    if tracing.for_onnx() and tracing.opset() >= 11 and mode in _ONNX_MODES and not options.get("antialias"):
        return _onnx_op().apply(input, _onnx_scales(input, operands, shape), _ONNX_MODES[mode], lambda: example)
    result = call.stock(input, None, plain, **options)
    if not rebinding.rebind(result, "interpolate", "scale_factors", operands):
        for entry in trees.find(operands, Entry):
            arguments.freeze(entry)
    return result


def _for_float32(input: Tensor, scales: list[float]) -> list[float]:
    """Like `_onnx_scales`, for constants."""
    with tracing.paused():
        counts = input.shape[2:]
        in_onnx = (torch.tensor(counts, device="cpu") * torch.tensor(scales, dtype=torch.float32, device="cpu")).floor()
        missing = [math.floor(count * scale) - step for count, scale, step in zip(counts, scales, in_onnx.tolist())]
    return [scale * (1 + step * 2.0**-22) for scale, step in zip(scales, missing)]


def _onnx_scales(input: Tensor, operands: list[Passed], shape: list[Passed]) -> Tensor:
    """ONNX's are float32, and may give a step more or less than Python's. Such a one is moved by its last digits."""

    def vector(items: list[Passed]) -> Tensor:
        tensors = [each if isinstance(each, torch.Tensor) else ledger.constant(each, True)[0] for each in items]
        return torch.stack([each.float() for each in tensors])

    scales = vector([each.scalar() if isinstance(each, ledger.Entry) else each for each in operands])
    missing = vector(shape) - (vector(arguments.mapped(list(input.shape[2:]), arguments.as_tensor)) * scales).floor()
    return torch.cat([scales.new_ones(2), scales * (1 + missing * 2.0**-22)])


@functools.lru_cache(maxsize=None)
def _onnx_op() -> Passed:
    class Resize(torch.autograd.Function):
        """torch's own rule takes only constant scales."""

        @staticmethod
        def forward(context: object, input: Tensor, scales: Tensor, mode: str, example: Function) -> Tensor:
            return example().clone()  # A result that needs gradients has to come from a recorded op.

        @staticmethod
        def symbolic(graph: Graph, input: Value, scales: Value, mode: str, example: Function) -> Value:
            no_region = graph.op("Constant", value_t=torch.tensor([], dtype=torch.float32))
            places = "asymmetric" if mode == "nearest" else "half_pixel"
            options = dict(coordinate_transformation_mode_s=places, cubic_coeff_a_f=-0.75, nearest_mode_s="floor")
            return graph.op("Resize", input, no_region, scales, mode_s=mode, **options)

    return Resize
