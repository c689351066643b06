"""A traced RNN, GRU or LSTM on packed input keeps the example's batch size.

Symptom: "The size of tensor a (3) must match the size of tensor b (2)" on another batch size, or
a final state with the wrong number of rows.
Cause: the zero state is made from `int(batch_sizes[0])`, and for unsorted input
`invert_permutation` counts with `numel()`. Both leave the graph.
"""

from __future__ import annotations

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from torchshims.capture import probing, tracing
from torchshims.core.aliases import Module, Passed, Size, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


class _Batches:
    def __init__(self) -> None:
        self.by_id: dict[int, tuple[Tensor, Size]] = {}  # each `batch_sizes`, with the size of its batch


def apply(patches: Patches) -> None:
    tracing.during(patches, _swap)


def _swap(patches: Patches) -> None:
    for cell in (nn.RNNBase, nn.RNN, nn.GRU, nn.LSTM):
        if "forward" in vars(cell):  # releases differ in which class holds it
            patches.reroute(cell, "forward", _forward)
    patches.reroute(nn.utils.rnn, "pack_padded_sequence", _pack)
    if hasattr(nn.utils.rnn, "invert_permutation"):
        patches.reroute(nn.utils.rnn, "invert_permutation", _invert)


def _pack(
    call: Call, input: Tensor, lengths: Passed, batch_first: bool = False, *args: object, **kwargs: object
) -> object:
    # Before torch 1.10 the ONNX exporter fails on any use of `batch_sizes[0]`, so ask the input.
    count = input.size(0 if batch_first else 1) if input.dim() > 1 else None
    packed = call.unchanged()
    tracing.run().state(_Batches).by_id[id(packed.batch_sizes)] = (packed.batch_sizes, count)
    return packed


def _forward(call: Call, cell: Module, input: Passed, hx: object = None) -> object:
    # Before opset 9, zeros of a computed size become a ConstantFill, which is no standard op.
    if hx is not None or not isinstance(input, PackedSequence) or _is_before_opset(9):
        return call.unchanged()

    _, batch = tracing.run().state(_Batches).by_id.get(id(input.batch_sizes)) or (None, input.batch_sizes[0])

    def zeros(width: int) -> Tensor:
        size = (cell.num_layers * (2 if cell.bidirectional else 1), batch, width)
        return torch.zeros(size, dtype=input.data.dtype, device=input.data.device)

    hx = zeros(getattr(cell, "proj_size", 0) or cell.hidden_size)
    if cell.mode == "LSTM":
        hx = (hx, zeros(cell.hidden_size))
    order = getattr(input, "sorted_indices", None)
    if order is None:
        return call.stock(cell, input, hx)
    # Zeros need no sorting, and the ONNX exporter could not see through it.
    output, state = call.stock(cell, input._replace(sorted_indices=None), hx)
    return output._replace(sorted_indices=order), state


def _invert(call: Call, permutation: Tensor) -> Tensor:
    # Before opset 11, ONNX cannot sort ints.
    return call.unchanged() if permutation is None or _is_before_opset(11) else permutation.sort()[1]


def _is_before_opset(opset: int) -> bool:
    return tracing.for_onnx() and tracing.opset() < opset


def probe() -> None:
    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.cell = torch.nn.GRU(3, 4)

        def forward(self, x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
            return self.cell(pack_padded_sequence(x, lengths))[1]

    example = torch.randn(5, 3, 3), torch.tensor([5, 4, 2])
    probing.expect_trace_follows(Model(), example, (torch.randn(5, 2, 3), torch.tensor([5, 1])))
