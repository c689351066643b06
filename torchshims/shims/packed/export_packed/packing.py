"""Pack and pad as masks and gathers.

The PackedSequence is a real one, with eager's `data` and `batch_sizes`, so that whatever the model
does with those is exact. What pack knew about the padded form is noted under `batch_sizes`.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import torch
from torch.nn.utils.rnn import PackedSequence

from torchshims.capture import exporting
from torchshims.core.aliases import Passed, Size
from torchshims.core.calls import Call, Refusal
from torchshims.shims.packed import _dense
from torchshims.shims.packed.export_packed.lengths import as_tensor


class Layout(NamedTuple):
    lengths: torch.Tensor  # sorted, and on the CPU
    longest: Size
    steps: Size  # at least those of the padded input
    times: torch.Tensor  # for each row of `data`, its step ...
    columns: torch.Tensor  # ... and its place in the sorted batch


class _Packed:
    def __init__(self) -> None:
        self.layouts: dict[int, tuple[torch.Tensor, Layout]] = {}  # by the id of `batch_sizes`, which is kept
        self.most_steps: dict[str, Size] = {}  # for a number of steps that depends on data, one that does not


def layout_of(sequence: PackedSequence) -> Layout:
    layouts = exporting.run().state(_Packed).layouts
    if id(sequence.batch_sizes) not in layouts:
        raise Refusal(
            "torch.export takes only a PackedSequence whose batch_sizes come from pack_padded_sequence "
            "inside the model: pass the padded tensor and the lengths instead"
        )
    return layouts[id(sequence.batch_sizes)][1]


def _checked(lengths: torch.Tensor, holds: torch.Tensor, message: str) -> torch.Tensor:
    torch._assert_async(holds.all(), message)
    # ONNX drops asserts, but it does refuse an index that is out of range.
    return lengths + lengths.new_zeros(1).index_select(0, (~holds).long().sum().reshape(1))


def pack(
    call: Call, input: torch.Tensor, lengths: Passed, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    lengths = as_tensor(lengths)
    padded = input.transpose(0, 1) if batch_first else input
    if lengths.dim() != 1:
        raise Refusal(f"'lengths' argument should be a 1D tensor, but got {lengths.dim()}D")
    steps = padded.size(0)
    with call.checking():
        torch._check(lengths.size(0) == padded.size(1), lambda: "Expected `len(lengths)` to be equal to batch_size")
    lengths = _checked(lengths, lengths > 0, "Length of all samples has to be greater than 0")
    lengths = _checked(lengths, lengths <= steps, "A length is greater than the number of steps in the input")
    order = unorder = None
    if enforce_sorted:
        before = (torch.arange(lengths.size(0), device="cpu") - 1).clamp(min=0)
        message = "`lengths` array must be sorted in decreasing order when `enforce_sorted` is True"
        lengths = _checked(lengths, lengths <= lengths.index_select(0, before), message)
    else:
        lengths, order = lengths.sort(descending=True)
        order = order.to(input.device)
        unorder = order.sort()[1]

    longest = _a_count(lengths.max().item())
    # Not as a matrix: `draft_export` would fix the number of rows, by the offset of its second column.
    places = _dense.mask(lengths, steps).reshape(-1).nonzero().to(input.device).squeeze(1)
    _a_count(places.size(0))
    width = places.new_ones(lengths.size(0)).sum()
    times, columns = places.div(width, rounding_mode="trunc"), places.remainder(width)
    data = padded[times, columns if order is None else order.index_select(0, columns)]
    batch_sizes = _dense.mask(lengths, longest).long().sum(1)
    # An RNN needs a number of steps that does not depend on data, as the output of a pad does.
    known = exporting.run().state(_Packed)
    steps = known.most_steps.get(str(steps), steps)
    known.most_steps[str(longest)] = steps
    known.layouts[id(batch_sizes)] = (batch_sizes, Layout(lengths, longest, steps, times, columns))
    return PackedSequence(data, batch_sizes, order, unorder)


def pack_list(call: Call, sequences: object, enforce_sorted: bool = True) -> PackedSequence:
    """torch's own way fixes the members' lengths, or which is the longest."""
    if not isinstance(sequences, (list, tuple)) or len({(s.dtype, s.device, s.dim()) for s in sequences}) != 1:
        return call.unchanged()
    lengths = [each.size(0) for each in sequences]
    steps = functools.reduce(torch.sym_max, lengths)
    rows = torch.arange(steps, device=sequences[0].device)
    padded = torch.stack([each[rows.clamp(max=each.size(0) - 1)] for each in sequences], 1)  # padding is never read
    return pack(call, padded, lengths, False, enforce_sorted)


def _a_count(number: Size) -> Size:
    """Tell export that a size which depends on data is not 0, as many ops ask."""
    torch._check(number >= 1)
    return number


def pad(
    call: Call,
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: Size = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    layout = layout_of(sequence)
    lengths, steps = layout.lengths, layout.longest
    if total_length is not None:
        steps = _a_count(total_length.item() if isinstance(total_length, torch.Tensor) else total_length)
        message = "Expected total_length to be at least the length of the longest sequence in input"
        lengths = _checked(lengths, lengths <= steps, message)
    padded = _dense.unpack(sequence.data, lengths, steps, padding_value)
    if sequence.unsorted_indices is not None:
        padded = padded.index_select(1, sequence.unsorted_indices)
        lengths = lengths.index_select(0, sequence.unsorted_indices.cpu())
    if batch_first:
        # Laid out as eager's is, since `.view` depends on that.
        padded = padded.transpose(0, 1)
        padded = padded if sequence.unsorted_indices is None else padded.clone(memory_format=torch.contiguous_format)
    return padded, lengths.clone()
