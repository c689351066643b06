"""Packed sequences, and the RNNs that take them."""

import functools

from torchshims.core.shim import EXPORTER, TRACED, Route, Shim

declare = functools.partial(Shim.in_package, __name__)

SHIMS = [
    declare(
        "pad-length",
        "total_length from .item() is fixed in a trace",
        error="Expected total_length to be",
        serves=TRACED,
        upstream="https://github.com/pytorch/pytorch/issues/12906",
    ),
    declare("pack-lengths", "lengths from .tolist() or .numpy() are fixed in a trace", serves=TRACED),
    declare(
        "rnn-batch",
        "a packed RNN's batch size is fixed in a trace",
        before="2.1",
        serves=TRACED,
        upstream="https://github.com/pytorch/pytorch/issues/15319",
    ),
    declare(
        "packed-input",
        "a PackedSequence cannot be an example input",
        since="1.4",
        error="None(Type)?[,\\]].*cannot be traced|Got NoneType|'tuple' object has no attribute",
        serves=(Route.TRACE,),
        upstream="https://github.com/pytorch/pytorch/issues/22454",
    ),
    declare(
        "onnx-unpaired",
        "ONNX export refuses a pack with no pad, or work between them",
        since="1.11",
        error=r"Cannot export individual pack_padded_sequence|_M_range_check",
        serves=(Route.ONNX,),
        starts_late=True,
    ),
    declare(
        "onnx-packed",
        "ONNX ignores padding_value and total_length",
        since="1.4",
        serves=(Route.ONNX,),
        upstream="https://github.com/pytorch/pytorch/issues/28423",
        starts_late=True,
    ),
    declare(
        "export-packed",
        "torch.export refuses packed sequences",
        since="2.8",
        error=r"pad_packed_sequence|zeros\(\): argument 'size' failed to unpack",
        serves=(Route.EXPORT,),
        upstream="https://github.com/pytorch/pytorch/issues/112044",
        waits_for=EXPORTER,
        starts_late=True,
    ),
]
