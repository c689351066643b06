"""A trace fixes `total_length=lengths.max().item()` at the example's value.

Symptom: "Expected total_length to be at least the length of the longest sequence in input" on
longer input, and a silently wrong shape on shorter.
Cause: `.item()` gives a Python int, which the tracer records as a constant.
"""

from __future__ import annotations

import torch
from torch.nn.utils import rnn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from torchshims.capture import exits, numbers, probing, tracing
from torchshims.capture.numbers import arguments, conversions
from torchshims.core import frames
from torchshims.core.aliases import Packed, Size, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    numbers.enable(patches)
    exits.TRACED.follow(patches, {exits.Way.ITEM: _read, exits.Way.TOLIST: _read})
    tracing.during(patches, lambda swaps: swaps.reroute(rnn, "pad_packed_sequence", _pad))


def _read(call: Call, tensor: Tensor, exit: exits.Exit) -> object:
    """Where `tensor-item` is not on. The number goes back to stock's constant unless it gets to `_pad`."""
    number = conversions.item(tensor, exit) if not tensor.is_floating_point() and frames.is_users(exit.file) else None
    for entry in arguments.entries_in(number):
        entry.is_provisional = True
        tracing.read(tensor, call.unchanged)  # for torch's warning, as it may well stay a constant
    return number


def _pad(
    call: Call, sequence: Packed, batch_first: bool = False, padding_value: float = 0.0, total_length: Size = None
) -> object:
    if not numbers.among([total_length]) or not total_length.entry.ledger.is_recording():
        return call.unchanged()
    total_length.entry.keep()
    return call.stock(sequence, batch_first, padding_value, total_length.entry.scalar().long())


def probe() -> None:
    def model(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return pad_packed_sequence(pack_padded_sequence(x, lengths), total_length=lengths.max().item())[0]

    x = torch.randn(5, 2, 3)
    probing.expect_trace_follows(model, (x, torch.tensor([5, 3])), (x, torch.tensor([2, 1])))
