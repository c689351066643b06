"""One small model for each thing that `onnx-ops` repairs. `scripts/onnx_table.py` makes the docs' table of them."""

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

from tests.support import randn, torch_in, via_onnx


def ints(x):
    return (x * 9).long()


def in_place_logic(x):
    keep = x > -1
    keep &= x < 1
    keep |= x > 2
    keep ^= x > 0
    return keep


CASES = {
    "adaptive pooling, uneven or dynamic": lambda x: (F.adaptive_avg_pool2d(x[None], 3), F.adaptive_max_pool1d(x, 4)),
    "adaptive pooling with `None`": lambda x: F.adaptive_avg_pool3d(x[None, None], (2, None, 4)),
    "pooling with no batch axis": lambda x: (F.max_pool2d(x, 2), F.avg_pool1d(x[0], 2), F.adaptive_avg_pool2d(x, 1)),
    "`grid_sample`": lambda x: (
        F.grid_sample(x[None], x[None, ..., :2] * 0.7, align_corners=False),
        F.grid_sample(x[None], x[None, ..., :2] * 0.7, "nearest", "border", align_corners=True),
    ),
    "`affine_grid`": lambda x: F.affine_grid(x[:, :2, :3], (x.size(0), 1, x.size(1), 5), align_corners=False),
    "`triu`, `tril`": lambda x: (x.triu(1), x.tril(x.size(0) - 4)),
    "`fold`": lambda x: F.fold(x[:, :4], (3, 4), 2),
    "`maximum`, `minimum`": lambda x: (torch.maximum(x, x[0]), torch.min(ints(x), ints(x[0]))),
    "`broadcast_to`": lambda x: torch.broadcast_to(x[0], x.shape),
    "`nan_to_num`": lambda x: (x.sqrt().nan_to_num(), (x / 0).nan_to_num(1.0, 2.0, 3.0)),
    "`bucketize`": lambda x: torch.bucketize(x.round(), torch.tensor([-1.0, 0, 1])),
    "`//`, `>>` of negative values": lambda x: (ints(x) >> 1, *((ints(x) // 4, x // 0.5) if torch_in("1.13") else ())),
    "`roll` beyond the axis": lambda x: (x.roll(23, 1), x.roll((-17, 1), (1, 2))),
    "in-place logic": in_place_logic,
    # The `* 2` parts two casts, which onnxruntime 1.16 wrongly merges.
    "`logical_not`, `logical_xor`": lambda x: (x.logical_not(), torch.logical_xor(x, ints(x) * 2)),
    "bitwise ops on ints": lambda x: ((ints(x) * 2**57 + 1) ^ ints(x[0]), ints(x).int() & 5, ~ints(x) | ints(x[0])),
    "arithmetic on bools": lambda x: (
        (x > 0) + (x > 1),
        (x > 0) * (x < 1),
        (x > 0).cumsum(1),
        (x > 0).max(1)[0],
        torch.where(x > 0, x > 1, x < -1),
    ),
    "`permute`, `movedim` with a negative axis": lambda x: (x.permute(1, -1, 0), x.movedim(-1, 0)),
    "`zero_`, `copy_` of a whole tensor": lambda x: ((x * 2).zero_(), (x * 2).copy_(x[0])),
    "`repeat_interleave` before a dynamic axis": lambda x: x.repeat_interleave(2, 0),
    "`pad_sequence`": lambda x: pad_sequence([x[0], x[:, 0]], padding_value=2.0),
}
if torch_in("1.13"):
    CASES["`unflatten`"] = lambda x: torch.zeros_like(x.unflatten(-1, (2, -1)))
if torch_in("2.0"):
    CASES["`scaled_dot_product_attention`"] = lambda x: (
        F.scaled_dot_product_attention(x, x, x, x[0, :, :1].t() > -9),
        F.scaled_dot_product_attention(x, x, x, is_causal=True),
    )
if torch_in("2.4"):
    CASES["`rms_norm`"] = lambda x: (F.rms_norm(x, (6,)), F.rms_norm(x, (6,), x[0, 0], 0.1))


def check(model, opset):
    torch.manual_seed(0)
    via_onnx(model, *randn((3, 4, 6), (5, 7, 6)), opset=opset)


def is_right(model, opset):
    try:
        check(model, opset)
    except Exception:
        return False
    return True
