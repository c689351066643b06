"""The TorchScript-based ONNX exporter ignores `padding_value` and `total_length`.

Symptom: silent. The padding holds zeros or the input's leftovers, and the output is as long as
the input, whatever `pad_packed_sequence` was asked for.
Cause: the exporter cancels pack against pad, and drops pad's arguments. We redo the length with a
gather and the fill with a mask.
"""

from __future__ import annotations

import torch
from torch.nn.utils import rnn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from torchshims.capture import probing, tracing
from torchshims.core.aliases import Packed, Size, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.packed import _lost_lengths


def apply(patches: Patches) -> None:
    tracing.during(patches, lambda swaps: swaps.reroute(rnn, "pad_packed_sequence", _pad))
    patches.is_optional = True


def _pad(
    call: Call, sequence: Packed, batch_first: bool = False, padding_value: float = 0.0, total_length: Size = None
) -> tuple[Tensor, Tensor]:
    # Before opset 9 there is no Where, and no Range to be built from other ops.
    if not tracing.for_onnx() or tracing.opset() < 9 or _lost_lengths.is_lost(sequence):
        return call.unchanged()  # type: ignore[no-any-return]
    padded, lengths = call.unchanged()
    lengths = lengths.int().long()  # they are int32 in ONNX, and a cast that looks idle is dropped
    count = longest = lengths.max()
    if total_length is not None:
        # The larger of the two: ONNX cannot raise eager's error, but it must cut nothing off.
        # Spelt so because old opsets have no Max or Clip for ints.
        count = longest + (total_length - longest) * (longest < total_length).long()
    steps = torch.arange(count)
    is_padding = steps[None] >= lengths[:, None] if batch_first else steps[:, None] >= lengths[None]
    for _ in range(padded.dim() - 2):
        is_padding = is_padding.unsqueeze(-1)
    # onnxruntime has no Where for the narrower types, old torch no gather for float16, and float32 holds them all.
    is_wide = padded.dtype in (torch.float32, torch.float64, torch.int32, torch.int64)
    wide = padded if is_wide else padded.float()
    resized = wide.index_select(int(batch_first), (steps * (steps < longest).long()).to(padded.device))
    filled = resized.masked_fill(is_padding.to(padded.device), padding_value)
    return filled if is_wide else filled.to(padded.dtype), lengths


def probe() -> None:
    def model(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return pad_packed_sequence(pack_padded_sequence(x, lengths), padding_value=-1.0)[0]

    x = torch.randn(5, 2, 3)
    probing.expect_onnx_follows(model, (x, torch.tensor([5, 3])), (x, torch.tensor([4, 1])))
