"""`math.ceil(h / stride)`, `math.sqrt(n)` and `np.prod(x.shape)` keep the example's value in a trace.

Symptom: silently wrong on other sizes, beside a TracerWarning.
Cause: `math` and numpy read the traced size as a plain number.
"""

from __future__ import annotations

import functools
import math

import torch

from torchshims.capture import numbers, probing, shadows, sizes, tracing
from torchshims.capture.exits import Way
from torchshims.capture.numbers import arithmetic, conversions, number
from torchshims.core import frames
from torchshims.core.aliases import Function, Owner, Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

IN_MATH = "ceil floor trunc sqrt isqrt exp log log2 log10 log1p pow hypot fabs sin cos tan tanh atan".split()
IN_NUMPY = "ceil floor trunc round rint sqrt exp log log2 log10 minimum maximum prod".split()
_OPS = {"fabs": "abs", "rint": "round"}  # where the op has another name


def apply(patches: Patches) -> None:
    numbers.enable(patches, drop_first=True)
    tracing.during(patches, lambda swaps: shadows.functions(swaps, _wrappers(shadows.numpy())))


@functools.lru_cache(maxsize=None)
def _wrappers(numpy: Owner) -> dict[tuple[Owner, str], Function]:
    return {
        (module, name): functools.partial(wrapper, name)
        for module, names, wrapper in [
            (math, IN_MATH, _math),
            (math, arithmetic.TESTS, _test),
            (numpy, IN_NUMPY, _numpy),
        ]
        for name in names
        if hasattr(module, name)
    }


def _math(name: str, call: Call, *args: object, **kwargs: object) -> object:
    return call.unchanged() if kwargs else _follow(Way.FLOAT, name, call.stock, call, args)


def _test(name: str, call: Call, *args: Passed) -> object:
    """The model learns only a side, so the number need not keep its value."""
    is_number = len(args) == 1 and conversions.has_one_number(args[0]) and conversions.varies(args[0])
    if not is_number or not arithmetic.IS_SOUND or not frames.is_users_call():
        return call.unchanged()
    return number.test(name, call.stock, conversions.as_operand(args[0]))  # type: ignore[arg-type]


def _numpy(name: str, call: Call, *args: object, **kwargs: object) -> object:
    function = call.stock
    if name == "prod" and len(args) == 1 and isinstance(args[0], (tuple, list)):
        function, args = lambda *plains: call.stock(plains), tuple(args[0])
    elif len(args) != (2 if name in ("minimum", "maximum") else 1):  # the rest are options
        return call.unchanged()
    # Of a tensor that is one in eager code too, numpy makes a tensor.
    if kwargs or any(type(arg) is torch.Tensor and not sizes.is_size(arg) for arg in args):
        return call.unchanged()
    return _follow(Way.ARRAY, name, function, call, args)


def _follow(way: Way, name: str, function: Function, call: Call, args: tuple[object, ...]) -> object:
    # torch's own layers convert only what their weights fix, unless they were given one of our numbers.
    if not (numbers.among(args) or (torch.Tensor in map(type, args) and frames.is_users_call())):
        return call.unchanged()

    result = conversions.here(way, _OPS.get(name, name), function, args)
    return call.unchanged() if result is None else result


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return x[: math.ceil(x.size(0) / 2)] / math.sqrt(x.size(0))

    probing.expect_trace_follows(model, (torch.randn(4),), (torch.randn(9),))
