"""`torch.export` refuses packed sequences, and with it the default `torch.onnx.export`.

Symptom: "Could not extract specialized integer from data-dependent expression u0", or "zeros():
argument 'size' failed to unpack the object at pos 2".
Cause: the packed ops read `batch_sizes` in C++, and an export has no values. We rewrite them onto
torch's dense ops: `packing` has pack and pad, `recurrent` the RNNs, `lengths` lists and arrays.
"""

from __future__ import annotations

import operator
import sys

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from torchshims.capture import exits, exporting, probing
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import Patches
from torchshims.shims.packed.export_packed import lengths, packing, recurrent


def apply(patches: Patches) -> None:
    exits.EXPORTED.take(patches, exits.Way.DATA, lengths.data)
    exits.EXPORTED.take(patches, exits.Way.TOLIST, lengths.tolist)
    exits.EXPORTED.take(patches, exits.Way.NUMPY, lengths.numpy)
    exporting.during(patches, lengths.swap_numpy, when=operator.attrgetter("answers_asarray"))
    exporting.during(patches, _swap)
    patches.hook(sys.modules[exporting.MODULE], "_strict_export", _explain_strict)


def _swap(patches: Patches) -> None:
    patches.reroute(nn.utils.rnn, "pack_padded_sequence", packing.pack)
    patches.reroute(nn.utils.rnn, "pack_sequence", packing.pack_list)
    patches.reroute(nn.utils.rnn, "pad_packed_sequence", packing.pad)
    for cell in (nn.RNN, nn.GRU, nn.LSTM):
        patches.reroute(cell, "forward", recurrent.run)


def _explain_strict(call: Call) -> object:
    try:
        return call.unchanged()
    except Exception as error:
        # Dynamo has no frames of the user's to show, so it names the function in its text alone.
        if "pack_padded_sequence" not in str(error):
            raise
        raise Refusal("strict export cannot take packed sequences: pass strict=False") from error


def probe() -> None:
    def model(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return pad_packed_sequence(pack_padded_sequence(x, lengths))[0]

    x = torch.randn(5, 2, 3)
    probing.expect_export_follows(model, (x, torch.tensor([5, 3])), (x, torch.tensor([4, 1])))
