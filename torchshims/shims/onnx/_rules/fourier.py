"""The Fourier transforms, all in terms of the forward complex one along one axis."""

from __future__ import annotations

import functools
import math
from typing import Sequence, Tuple

import torch

from torchshims.core.aliases import Passed, Tensor
from torchshims.shims.onnx._rules import tools
from torchshims.shims.onnx._rules.complex_numbers import filled, on_complex, parts
from torchshims.shims.onnx._rules.table import COMPLEX, REAL, NotCovered, always, rule
from torchshims.shims.onnx._rules.tools import Size, choose

Pair = Tuple[Tensor, Tensor]


@on_complex("_fft_c2c")
def by_matrix(z: Tensor, dims: Sequence[int], scaling: int, is_forward: bool) -> Tensor:
    """For an opset without DFT."""
    if list(dims) != [z.dim() - 1] or scaling or not is_forward:
        raise NotCovered("these options")
    count = z.size(-1)
    # The remainder keeps the angles small, and so exact.
    turns = (tools.steps(count, z, 1) * tools.steps(count, z) % count).to(z.real.dtype) / tools.number(count, z.real)
    angles = (turns * (-2 * math.pi)).float()
    return z @ torch.complex(angles.cos(), angles.sin()).to(z.dtype)


def _along(pair: Pair, axis: int, is_forward: bool) -> Pair:
    """With no scaling. The inverse is the same with the two parts exchanged."""
    last = pair[0].dim() - 1
    z = torch.complex(*(each.transpose(axis, last) for each in pair[:: 1 if is_forward else -1]))
    z = torch.ops.aten._fft_c2c(z, [last], 0, True)
    real, imaginary = z.real.transpose(axis, last), z.imag.transpose(axis, last)
    return (real, imaginary) if is_forward else (imaginary, real)


def _mirrored(pair: Pair, axis: int, count: Size) -> Pair:
    """The whole spectrum of a real signal, from its first half."""
    real, imaginary = (tools.resized(each, axis, count // 2 + 1) for each in pair)
    places = tools.steps(count, real)
    is_mirrored = places * 2 > count
    signs = (1 - is_mirrored.to(real.dtype) * 2).reshape([-1, *[1] * (real.dim() - 1 - axis)])
    places = choose(is_mirrored, count - places, places)
    return real.index_select(axis, places), imaginary.index_select(axis, places) * signs


def transform(kind: str, x: Tensor, sizes: Passed, dims: Passed, norm: str | None) -> Tensor:
    """`kind` is the name of the function for one axis."""
    dims = range(x.dim() - len(sizes) if sizes else 0, x.dim()) if dims is None else dims
    axes = [dim % x.dim() for dim in dims]
    counts = [None if isinstance(each, int) and each < 0 else each for each in sizes or [None] * len(axes)]
    is_forward, gives_real = not kind.startswith("i"), kind in ("irfft", "hfft")
    pair, total = filled(*parts(x if x.is_complex() else tools.widened(x))), 1
    # The axis that has only half a spectrum comes when the other side is real.
    for axis, count in list(zip(axes, counts))[:: 1 if gives_real else -1]:
        if gives_real and axis == axes[-1]:
            pair = _mirrored(pair, axis, 2 * (x.size(axis) - 1) if count is None else count)
        elif count is not None:
            pair = tools.resized(pair[0], axis, count), tools.resized(pair[1], axis, count)
        length = pair[0].size(axis)
        pair, total = _along(pair, axis, is_forward), total * length
        if kind in ("rfft", "ihfft") and axis == axes[-1]:
            pair = pair[0].narrow(axis, 0, length // 2 + 1), pair[1].narrow(axis, 0, length // 2 + 1)
    if norm == "ortho" or (norm == "forward") == is_forward:
        scale = tools.number(total, pair[0]) ** (0.5 if norm == "ortho" else 1)
        pair = pair[0] / scale, pair[1] / scale
    return pair[0] if gives_real else torch.complex(*pair)


def _of_one_axis(kind: str, x: Tensor, count: Size, dim: int, norm: str | None) -> Tensor:
    return transform(kind, x, [count], [dim], norm)


for _kind in "fft", "ifft", "rfft", "irfft", "hfft", "ihfft":
    for _table in REAL, COMPLEX:
        # The default exporter's own rules give files that do not run, or that are scaled for the example's length.
        rule(f"fft_{_kind}", new=always, table=_table)(functools.partial(_of_one_axis, _kind))
        rule(f"fft_{_kind}2 fft_{_kind}n", new=always, table=_table)(functools.partial(transform, _kind))


def _window(like: Tensor, size: int, length: int | None, window: Tensor | None) -> Tensor:
    length = length or size
    window = like.new_ones([length]) if window is None else window
    return torch.nn.functional.pad(window, [(size - length) // 2, size - length - (size - length) // 2])


@rule("stft")
@on_complex("stft")
def stft(x: Tensor, size: int, hop: int | None, length: int | None, window: Tensor, *options: Passed) -> Tensor:
    if isinstance(options[1], str) or any(options[3:]):
        raise NotCovered("these options")
    is_normalized, is_onesided, gives_complex = options[:3]
    is_real = not x.is_complex() and (window is None or not window.is_complex())
    hop = hop or size // 4
    places = tools.steps((x.size(-1) - size) // hop + 1, x, 1) * hop + tools.steps(size, x)
    frames = tools.taken(x, -1, places) * _window(parts(x)[0], size, length, window)
    kind = "rfft" if is_real and is_onesided is not False else "fft"
    found = _of_one_axis(kind, frames, None, -1, "ortho" if is_normalized else None).transpose(-1, -2)
    return found if gives_complex or (gives_complex is None and not is_real) else torch.view_as_real(found)


def _overlapped(frames: Tensor, size: int, hop: int) -> Tensor:
    """Each hop of the signal is the sum of one piece from each of the frames that reach it."""
    pieces, count = -(-size // hop), frames.size(-2)
    frames = torch.nn.functional.pad(frames, [0, pieces * hop - size, pieces - 1, pieces - 1])
    frames = frames.reshape([*frames.shape[:-2], frames.size(-2) * pieces, hop])
    piece = tools.steps(pieces, frames)
    places = (tools.steps(count + pieces - 1, frames, 1) + (pieces - 1) - piece) * pieces + piece
    signal = tools.taken(frames, -2, places).sum(-2)
    return signal.reshape([*signal.shape[:-2], signal.size(-2) * hop]).narrow(-1, 0, (count - 1) * hop + size)


@rule("istft", new=always)
@on_complex("istft", new=always)
def istft(z: Tensor, size: int, hop: int | None, length: int | None, window: Tensor, *options: Passed) -> Tensor:
    is_centred, is_normalized, is_onesided, samples, gives_complex = options
    if gives_complex:
        raise NotCovered("a complex signal")
    z, hop = z if z.is_complex() else torch.view_as_complex(z), hop or size // 4
    frames = _of_one_axis("irfft", z.transpose(-1, -2), size, -1, "ortho" if is_normalized else None)
    window = _window(frames, size, length, window)
    signal = _overlapped(frames * window, size, hop) / _overlapped(
        (window * window).expand(z.size(-1), size), size, hop
    )
    start = size // 2 if is_centred else 0
    if samples is None:
        return signal.narrow(-1, start, signal.size(-1) - 2 * start)
    return tools.resized(signal.narrow(-1, start, signal.size(-1) - start), -1, samples)
