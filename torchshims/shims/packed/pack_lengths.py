"""A trace fixes the lengths that reach `pack_padded_sequence` as a list, an array or `.data`.

Symptom: silently wrong output on other lengths, and an ONNX file without its lengths input.
Cause: the tracer cannot follow a value out of a tensor. `pack_sequence`, and `pad_sequence` on
old releases, take the same way out themselves.
"""

from __future__ import annotations

from typing import Sequence

import torch
from torch.nn.utils import rnn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from torchshims.capture import exits, probing, tracing
from torchshims.core.aliases import Packed, Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.packed import _lost_lengths
from torchshims.shims.packed._listed import Lengths


def apply(patches: Patches) -> None:
    counts = (torch.int64, torch.int32, torch.int16)
    exits.data.follow(patches, lambda tensor: tensor.dtype in counts)
    exits.TRACED.follow(patches, {exits.Way.TOLIST: _tolist, exits.Way.NUMPY: _numpy, exits.Way.ARRAY: _array})
    tracing.after(patches, exits.origins.note_followed)
    tracing.during(patches, _swap)


def _swap(patches: Patches) -> None:
    patches.reroute(rnn, "pack_padded_sequence", _pack)
    patches.reroute(rnn, "pack_sequence", _pack_sequence)
    if not hasattr(torch._C._nn, "pad_sequence"):  # as one C++ op it traces well
        patches.reroute(rnn, "pad_sequence", _pad_sequence)


def _may_be_lengths(tensor: Tensor) -> bool:
    return bool(tensor.dim() == 1 and tensor.dtype != getattr(torch, "bool", None))


def _tolist(call: Call, tensor: Tensor, exit: exits.Exit) -> Lengths | None:
    if not _may_be_lengths(tensor):
        return None
    values = Lengths(tracing.read(tensor, call.unchanged))
    exits.origins.remember(tracing.run(), values, exits.writes.copy_of(tensor), exit)
    return values


def _numpy(call: Call, tensor: Tensor, exit: exits.Exit) -> None:
    if _may_be_lengths(tensor):
        # No copy here: the array shares the tensor's memory, and follows what is written to it.
        exits.origins.remember(tracing.run(), call.unchanged(), tensor, exit)


def _array(call: Call, tensor: Tensor, exit: exits.Exit) -> None:
    """As for `np.asarray(lengths)`. Unless it makes a copy, that has come by `_numpy`."""
    if exits.origins.tensor_of(tracing.run(), call.unchanged()) is tensor:
        exits.origins.remember(tracing.run(), call.unchanged(), tensor, exit)


def _pack(call: Call, input: Tensor, lengths: Passed, *args: object, **kwargs: object) -> Packed:
    origin = exits.origins.tensor_of(tracing.run(), lengths)
    with tracing.paused():
        is_current = origin is not None and origin.tolist() == list(lengths)
    if not is_current:
        if _lost_lengths.is_lost(call.unchanged()):
            exits.writes.note(call.unchanged().data)
        return call.unchanged()
    exits.origins.serve(tracing.run(), lengths)
    return call.stock(input, exits.writes.copy_of(origin).cpu().long(), *args, **kwargs)


def _sizes(sequences: Sequence[Tensor]) -> Tensor:
    """torch's own method gives a traced size as a tensor, also while `eager-sizes` gives the model ints."""
    return torch.stack([super(torch.Tensor, sequence).size(0) for sequence in sequences])


def _pack_sequence(call: Call, sequences: object, *args: object, **kwargs: object) -> object:
    if not isinstance(sequences, (list, tuple)) or not sequences:
        return call.unchanged()
    return rnn.pack_padded_sequence(rnn.pad_sequence(sequences), _sizes(sequences), False, *args, **kwargs)


def _pad_sequence(call: Call, sequences: Passed, batch_first: bool = False, padding_value: float = 0) -> Tensor:
    # Stock also casts and broadcasts each member to the first. Such lists are left to it.
    alike = isinstance(sequences, (list, tuple)) and len({(s.dtype, s.device, s.dim()) for s in sequences}) == 1
    with tracing.paused():
        alike = alike and len({s.shape[1:] for s in sequences}) == 1
    if not alike:
        return call.unchanged()
    longest = _sizes(sequences).max()
    rows = [torch.cat([s, s.new_full((longest - s.size(0), *s.shape[1:]), padding_value)]) for s in sequences]
    return torch.stack(rows, 0 if batch_first else 1)


def probe() -> None:
    def model(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return pad_packed_sequence(pack_padded_sequence(x, lengths.tolist()))[0]

    x = torch.randn(5, 2, 3)
    probing.expect_trace_follows(model, (x, torch.tensor([5, 3])), (x, torch.tensor([5, 1])))
