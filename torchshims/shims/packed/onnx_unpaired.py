"""The TorchScript-based ONNX exporter takes a packed sequence only straight from pack through RNNs to pad.

Symptom: "Cannot export individual pack_padded_sequence or pad_packed_sequence", or
"vector::_M_range_check" where only the last state is used.
Cause: it has no packed form, and cancels each pack against a pad. If that fails we export again, with
pack and pad as gathers. Each RNN then gets a pack and a pad of its own, which do cancel.
"""

from __future__ import annotations

import operator

import torch
from torch.nn.utils import rnn
from torch.nn.utils.rnn import pack_padded_sequence

from torchshims.capture import graphs, probing, tracing, trees
from torchshims.capture.retry import Fact
from torchshims.core.aliases import Graph, Module, Passed, Size, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.packed import _dense


class _Packing:
    def __init__(self) -> None:
        self.is_present = False
        self.lengths: dict[int, tuple[Tensor, Tensor]] = {}  # sorted, by the id of `batch_sizes`, which is kept
        self.is_stocks = False  # inside an RNN


def apply(patches: Patches) -> None:
    tracing.after(patches, _note_packing)
    tracing.while_converting(patches, lambda swaps, exporter: swaps.wrap(exporter, "_optimize_graph", _find_unpaired))
    tracing.examine(patches, lambda error: _report(Fact.PACKED_ONNX))
    tracing.during(patches, _swap, when=operator.attrgetter("packs_by_gather"))


def _find_unpaired(call: Call, graph: Graph, export_type: object, *args: object, **kwargs: object) -> Graph:
    """torch refuses these only when it writes the file, which is after our last chance."""
    is_left = any(graphs.find(call.unchanged(), kind) for kind in ("prim::PackPadded", "prim::PadPacked"))
    if is_left and export_type == torch.onnx.OperatorExportTypes.ONNX:
        _report(Fact.UNPAIRED_PACK)
    return call.unchanged()


def _note_packing(graph: Graph) -> bool:
    is_able = tracing.for_onnx() and tracing.opset() >= 11
    tracing.run().state(_Packing).is_present = is_able and bool(graphs.find(graph, "aten::_pack_padded_sequence"))
    return False


def _report(fact: Fact) -> None:
    if tracing.run().state(_Packing).is_present:
        tracing.run().report(fact)


def _swap(patches: Patches) -> None:
    # Below the public functions, so that the other shims still see the lengths first.
    patches.wrap_op(rnn._VF, "_pack_padded_sequence", _pack)
    patches.wrap_op(rnn._VF, "_pad_packed_sequence", _pad)
    for cell in (torch.nn.RNN, torch.nn.GRU, torch.nn.LSTM):
        patches.wrap(cell, "forward", _forward)


def _rows(padded: Tensor, lengths: Tensor) -> Tensor:
    places = _dense.mask(lengths, padded.size(0)).reshape(-1).nonzero().squeeze(1)
    return padded.reshape(-1, *padded.shape[2:]).index_select(0, places.to(padded.device))


def _pack(call: Call, input: Tensor, lengths: Tensor, batch_first: bool) -> object:
    packing = tracing.run().state(_Packing)
    if packing.is_stocks:
        return call.unchanged()
    with tracing.paused(), call.checking():
        call.stock(input, lengths, batch_first)
    batch_sizes = _dense.mask(lengths, lengths.max()).long().sum(1)
    packing.lengths[id(batch_sizes)] = batch_sizes, lengths
    return _rows(input.transpose(0, 1) if batch_first else input, lengths), batch_sizes


def _pad(call: Call, data: Tensor, batch_sizes: Tensor, batch_first: bool, fill: float, steps: Size) -> object:
    known = tracing.run().state(_Packing).lengths.get(id(batch_sizes))
    if known is None:
        return call.unchanged()
    padded = _dense.unpack(data, known[1], steps, fill)
    return padded.transpose(0, 1) if batch_first else padded, known[1].clone()


def _forward(call: Call, cell: Module, input: Passed, hx: object = None) -> object:
    packing = tracing.run().state(_Packing)
    known = packing.lengths.get(id(getattr(input, "batch_sizes", None)))
    if known is None:
        return call.unchanged()
    lengths, packing.is_stocks = known[1], True
    try:
        # By the public function, for `rnn-batch`: to read `batch_sizes[0]` makes torch 1.13 turn every index 0 into 1.
        data, batch_sizes = rnn.pack_padded_sequence(_dense.unpack(input.data, lengths, lengths.max(), 0), lengths)[:2]
    finally:
        packing.is_stocks = False
    output, state = call.stock(cell, input._replace(data=data, batch_sizes=batch_sizes), hx)
    padded = rnn._VF._pad_packed_sequence(output.data, batch_sizes, False, 0.0, batch_sizes.size(0))[0]
    nothing = padded[:0, :, : cell.hidden_size]  # the pad has to stay in the graph, even if only the state is used
    state = trees.replace(state, lambda each: each if isinstance(each, tuple) else torch.cat([each, nothing]))
    return input._replace(data=_rows(padded, lengths)), state


def probe() -> None:
    def model(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return pack_padded_sequence(x, lengths).data * 2

    x = torch.randn(5, 2, 3)
    probing.expect_onnx_follows(model, (x, torch.tensor([5, 3])), (x, torch.tensor([4, 1])))
