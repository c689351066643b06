"""Models for the rules in torch ops, by subject. Each takes an input of shape (batch, rows, 6)."""

import math

import torch
import torch.nn.functional as F

from tests.support import torch_in

NEW = torch_in("2.4")


def index(x):
    """Of rows, with repeats."""
    return x[:, :, 0].abs().mul(7).long().remainder(3)[0]


def spread(x):
    return index(x)[None, :, None].expand_as(x)


def matrices(x):
    """The first step needs a swap."""
    return x[:, :3, :3] / 4 + torch.tensor([[0.0, 2.0, 0.5], [3.0, 0.0, 1.0], [0.5, 1.0, 4.0]])


def positive(x):
    return matrices(x) @ matrices(x).transpose(1, 2)


def spoilt(x):
    return torch.where(x > 1.5, x * math.nan, x)


def complex_of(x):
    return torch.complex(x, x.flip(2) + 0.5)


def reals(*values):
    return [torch.view_as_real(each.resolve_conj()) if each.is_complex() else each for each in values]


def written(x):
    spectrum = torch.fft.rfft(x)
    modes = torch.zeros(x.size(0), x.size(1), 4, dtype=torch.complex64)
    modes[:, :, :2] = spectrum[:, :, :2] @ WEIGHTS
    return torch.fft.irfft(modes, n=6)


WEIGHTS = torch.tensor([[1 + 2j, 0.5j], [-1, 2 - 1j]]) if torch_in("1.11") else None
WINDOW = torch.hann_window(6) + 0.1


def round_trip(x):
    signal = x.flatten(1)
    spectrum = torch.stft(signal, 8, 3, 6, WINDOW, normalized=True, return_complex=True)
    return spectrum.abs(), torch.istft(spectrum * 0.5, 8, 3, 6, WINDOW, normalized=True)


CASES = {
    "repeated indices": lambda x: (
        x.index_add(1, index(x), x * 2, alpha=0.5),
        x.scatter_add(1, spread(x), x * 2),
        (x[0] * 2).index_put((index(x),), x[1], accumulate=True),
    ),
    "atan2": lambda x: torch.atan2(x.round(), x.flip(2).round()),
    "negative ints": lambda x: ((x * 9).long() >> 1, (x * 9).long() // 4, (x * 9).int().div(4, rounding_mode="floor")),
    "nan in a reduction": lambda x: (
        spoilt(x).argmax(1),
        x.argmax(keepdim=True),
        spoilt(x).argmin(),
        spoilt(x).amax((1, 2)),
        x.amin(),
    ),
    "options of reductions": lambda x: (
        (x * 0.5).any(1),
        x.relu().all(),
        torch.linalg.norm(x, keepdim=True),
        F.cosine_similarity(x * 1e-5, x[:, :1] * 1e-5),
        F.pairwise_distance(x[0], x[1], eps=0.5),
        torch.cdist(x, x[:, :2], 0.5),
    ),
    "order": lambda x: (
        x.median(),
        spoilt(x).median(1)[0],
        spoilt(x).nanmedian(1)[0],
        *x.kthvalue(2, 1),
        x.quantile(torch.tensor([0.25, 0.9]), 1, keepdim=True),
        spoilt(x).nanquantile(0.3),
        x.round().mode(1)[0],
        *x.round().sort(stable=True, dim=1, descending=True),
    ),
    "searches": lambda x: (
        torch.searchsorted(x.abs().cumsum(2), x.abs()[..., :2].contiguous()),
        torch.bucketize(x.round().long() + 2**60, torch.tensor([-1, 0, 1]) + 2**60),
        torch.histc(x, 5, -1, 2),
        torch.histc(x, 3),
        torch.isin(x.round(), x[0, 0].round()),
    ),
    "running results": lambda x: (x.round().cumprod(1), *x.round().cummax(1), *x.cummin(2), x.logcumsumexp(1)),
    "linear systems": lambda x: (
        torch.linalg.inv(matrices(x)),
        torch.linalg.solve(matrices(x), x[:, :3]),
        *torch.linalg.slogdet(matrices(x)),
        torch.linalg.cholesky(positive(x)),
    ),
    "resizing": lambda x: (
        F.interpolate(x[None], size=(3, 4), mode="bilinear", antialias=True, align_corners=False),
        F.interpolate(x[None], scale_factor=(0.6, 1.5), mode="bicubic", antialias=True, align_corners=False),
        F.interpolate(x[None], size=(3, 4), mode="area"),
    ),
    "pooling": lambda x: (
        *F.adaptive_max_pool2d(x[None], (3, 4), return_indices=True),
        F.avg_pool2d(x[None], 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x[None], 2, divisor_override=3),
    ),
    "sampling": lambda x: (
        F.grid_sample(x[None, None], x[None, None, ..., :3], align_corners=False),
        F.grid_sample(x[None], x[None, ..., :2] * 2, "bicubic", "reflection", align_corners=True),
    ),
    "moving values": lambda x: (x.unfold(1, 3, 2), x.roll(5), F.pad(x, (-1, 2), "circular")),
    "complex arithmetic": lambda x: reals(
        (complex_of(x) * 2j + x) / complex_of(x).conj() - 1,
        complex_of(x).exp().sum(1),
        complex_of(x).angle() + complex_of(x).abs(),
        torch.cat([complex_of(x)[:, 1:].transpose(0, 2), torch.polar(x.abs(), x).transpose(0, 2)], 1) ** 2,
        complex_of(x) @ complex_of(x).transpose(1, 2),
        torch.where(x > 0, complex_of(x), x.to(torch.complex64)).flip(1),
    ),
    "fourier transforms": lambda x: reals(
        torch.fft.fft(x, dim=1),
        torch.fft.ifftn(complex_of(x), norm="ortho"),
        torch.fft.rfft2(x, s=(5, 8)),
        torch.fft.irfft(complex_of(x), n=x.size(1)),
        torch.fft.hfft(complex_of(x), dim=1, norm="forward"),
        torch.fft.ihfft(x, dim=1),
    ),
    "a write to a spectrum": written,
    "stft and back": round_trip,
}
if torch_in("1.13"):
    CASES["scatters that reduce"] = lambda x: [
        x.scatter_reduce(1, spread(x), x * 2, way, include_self=has_own)
        for way, has_own in [("mean", True), ("mean", False), ("amax", False), ("prod", True), ("sum", False)]
    ]
if NEW:
    CASES["torch's decompositions"] = lambda x: (
        x.diff(dim=1),
        F.smooth_l1_loss(x, x[:1].expand_as(x) * 2),
        torch.logaddexp(x, x[0]),
        torch.diag_embed(x.sum(2)),
        x.take_along_dim(spread(x), 1),
        x.rot90(1, (1, 2)),
        torch.trapezoid(x, dim=1),
        x.nansum(1),
        torch.fft.fftshift(x),
    )
    CASES["special functions"] = lambda x: (
        x.lgamma(),
        (x.abs() + 0.1).digamma(),
        (x * 2).erfc().log(),
        x.tanh().erfinv(),
        torch.special.log_ndtr(x * 9) / 99,
        torch.special.i0e(x * 9),
        (x * 1e-5).expm1() * 1e5,
        x.sinh(),
    )
if torch_in("2.3"):  # The onnxruntime that is tested with older releases raises for the maximum of nothing.
    CASES["an empty bag"] = lambda x: F.embedding_bag(index(x), x[0], torch.tensor([0, 2, 2]), mode="max")
