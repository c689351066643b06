"""Complex arithmetic, on the real and the imaginary part. ONNX has no op that takes a complex number."""

from __future__ import annotations

import functools
import itertools
from typing import Sequence

import torch

from torchshims.core.aliases import DType, Function, Passed, Tensor
from torchshims.shims.onnx._rules import tools
from torchshims.shims.onnx._rules.table import COMPLEX, NotCovered, always, rule
from torchshims.shims.onnx._rules.tools import choose

on_complex = functools.partial(rule, table=COMPLEX)

# These do the same to both parts, and do not mix them.
LINEAR = set(
    """alias broadcast_to cat chunk clone concat constant_pad_nd contiguous copy cumsum detach diagonal expand
    expand_as fft_fftshift fft_ifftshift flatten flip gather index index_put index_select mean movedim narrow neg
    pad permute repeat reshape roll select select_scatter slice slice_scatter split split_with_sizes squeeze stack
    sum t tile transpose tril triu unbind unflatten unfold unsqueeze view view_as _unsafe_view lift_fresh""".split()
)


def real_dtype(dtype: DType) -> DType:
    return {torch.complex64: torch.float32, torch.complex128: torch.float64}.get(dtype, dtype)


def parts(value: Passed, like: Tensor = None, dtype: DType = None) -> tuple[Tensor, Tensor | None]:
    """The second is None for a real value."""
    is_complex = value.is_complex() if isinstance(value, torch.Tensor) else isinstance(value, complex)
    found = (value.real, value.imag) if is_complex else (value, None)
    return tuple(each if each is None or not dtype else tools.number(each, like, dtype) for each in found)  # type: ignore[return-value]


def _operands(*values: Passed) -> list[tuple[Tensor, Tensor | None]]:
    like = next(each for each in values if isinstance(each, torch.Tensor))
    dtype = real_dtype(torch.result_type(values[0], values[-1]))
    return [parts(each, like, dtype) for each in values]


def filled(real: Tensor, imaginary: Tensor | None) -> tuple[Tensor, Tensor]:
    return real, torch.zeros_like(real) if imaginary is None else imaginary


def joined(real: Tensor, imaginary: Tensor | None) -> Tensor:
    return torch.complex(*filled(real, imaginary))


def _multilinear(function: Function, operands: Sequence[tuple[Tensor, Tensor | None]]) -> Tensor:
    """The sum over each choice of parts, times that power of i."""
    sums: list[Passed] = [None, None]
    for choice in itertools.product(*[[0] if pair[1] is None else [0, 1] for pair in operands]):
        term, power = function(*(pair[part] for pair, part in zip(operands, choice))), sum(choice)
        term = -term if power % 4 > 1 else term
        sums[power % 2] = term if sums[power % 2] is None else sums[power % 2] + term
    return joined(*sums)


def _product(function: Function, a: Passed, b: Passed) -> Tensor:
    return _multilinear(function, _operands(a, b))


on_complex("mul multiply")(functools.partial(_product, torch.mul))
on_complex("matmul mm bmm mv dot")(functools.partial(_product, torch.matmul))
on_complex("outer")(functools.partial(_product, torch.outer))


@on_complex("einsum")
def einsum(equation: str, operands: Sequence[Tensor], path: object = None) -> Tensor:
    return _multilinear(functools.partial(torch.einsum, equation), list(map(parts, operands)))


@on_complex("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    found = _product(torch.nn.functional.linear, x, weight)
    return found if bias is None else add(found, bias)


@on_complex("add")
def add(a: Passed, b: Passed, alpha: Passed = 1) -> Tensor:
    (p, q), (r, s) = _operands(a, b if alpha == 1 else b * alpha)
    return joined(p + r, s if q is None else q if s is None else q + s)


on_complex("sub subtract")(lambda a, b, alpha=1: add(a, -b, alpha))
on_complex("rsub")(lambda a, b, alpha=1: add(b, -a, alpha))


@on_complex("div true_divide divide")
def divide(a: Passed, b: Passed, mode: object = None) -> Tensor:
    (p, q), (r, s) = _operands(a, b)
    if s is None:
        return joined(p / r, None if q is None else q / r)
    size = torch.hypot(r, s)  # Its square might overflow.
    found = _multilinear(torch.mul, [(p, q), (r / size, -s / size)])
    return joined(found.real / size, found.imag / size)


on_complex("reciprocal")(functools.partial(divide, 1))
on_complex("abs absolute")(lambda z: torch.hypot(z.real, z.imag))
on_complex("angle", new=always)(lambda z: torch.atan2(z.imag, z.real))
on_complex("conj _conj conj_physical _conj_physical")(lambda z: joined(z.real, -z.imag))
on_complex("view_as_real")(lambda z: torch.stack([z.real, z.imag], -1))
on_complex("view_as_complex")(lambda x: joined(x.select(-1, 0), x.select(-1, 1)))
on_complex("log")(lambda z: joined(z.abs().log(), z.angle()))
on_complex("isnan")(lambda z: tools.is_nan(z.real) | tools.is_nan(z.imag))
on_complex("sgn")(lambda z: divide(z, choose(z.abs() == 0, 1, z.abs())))


@on_complex("polar")
def polar(size: Tensor, angle: Tensor) -> Tensor:
    return joined(size * angle.cos(), size * angle.sin())


on_complex("exp")(lambda z: polar(z.real.exp(), z.imag))


@on_complex("pow")
def power(z: Passed, exponent: Passed) -> Tensor:
    if not isinstance(z, torch.Tensor) or not isinstance(exponent, (int, float)):
        raise NotCovered("an exponent that is a tensor, or complex")
    return _product(torch.mul, z, z) if exponent == 2 else polar(z.abs() ** exponent, z.angle() * exponent)


on_complex("sqrt")(lambda z: power(z, 0.5))
on_complex("square")(lambda z: power(z, 2))


@on_complex("eq")
def equals(a: Passed, b: Passed) -> Tensor:
    (p, q), (r, s) = itertools.starmap(filled, _operands(a, b))
    return (p == r) & (q == s)


on_complex("ne")(lambda a, b: ~equals(a, b))


@on_complex("where")
def where(test: Tensor, a: Passed, b: Passed) -> Tensor:
    (p, q), (r, s) = itertools.starmap(filled, _operands(a, b))
    return joined(torch.where(test, p, r), torch.where(test, q, s))


on_complex("masked_fill")(lambda z, test, value: where(test, value, z))


@on_complex("to _to_copy type_as")
def cast(z: Tensor, *options: Passed) -> Tensor:
    dtype: DType = next(
        (getattr(each, "dtype", each) for each in options if isinstance(each, (torch.dtype, torch.Tensor))), z.dtype
    )
    if dtype == torch.bool:
        return ~equals(z, 0)
    found = parts(z, z, real_dtype(dtype))
    return joined(*found) if dtype.is_complex else found[0]


def _full(value: int, shape: Passed, dtype: DType, device: Passed) -> Tensor:
    found = torch.full(shape, value, dtype=real_dtype(dtype), device=device)
    return joined(found, None) if dtype.is_complex else found


def _add_makers(name: str, value: int) -> None:
    on_complex(name)(lambda shape, dtype, layout, device, *rest: _full(value, shape, dtype, device))
    on_complex(f"{name}_like")(lambda z, dtype, *rest: _full(value, z.shape, dtype or z.dtype, z.device))
    on_complex(f"new_{name}")(lambda z, shape, dtype, *rest: _full(value, shape, dtype or z.dtype, z.device))


for _name, _value in ("zeros", 0), ("empty", 0), ("ones", 1):
    _add_makers(_name, _value)
