"""Packed sequences, and the RNNs that take them."""

import functools

from torchshims.core.shim import FOR_EXPORT, FOR_ONNX, TRACED, Route, Shim

declare = functools.partial(Shim.in_package, __name__)

SHIMS = [
    declare(
        "pad-length",
        "total_length from .item() is fixed in a trace",
        error="Expected total_length to be",
        serves=TRACED,
    ),
    declare("pack-lengths", "lengths from .tolist() or .numpy() are fixed in a trace", serves=TRACED),
    declare("rnn-batch", "a packed RNN's batch size is fixed in a trace", before="2.1", serves=TRACED),
    declare(
        "packed-input",
        "a PackedSequence cannot be an example input",
        since="1.4",
        error="None(Type)?[,\\]].*cannot be traced|Got NoneType|'tuple' object has no attribute",
        serves=(Route.TRACE,),
    ),
    declare(
        "onnx-unpaired",
        "ONNX export refuses a pack with no pad, or work between them",
        error=r"Cannot export individual pack_padded_sequence|_M_range_check",
        **FOR_ONNX,
    ),
    declare(
        "onnx-packed",
        "ONNX ignores padding_value and total_length",
        since="1.4",
        serves=(Route.ONNX,),
        starts_late=True,
    ),
    declare(
        "export-packed",
        "torch.export refuses packed sequences",
        error=r"pad_packed_sequence|zeros\(\): argument 'size' failed to unpack",
        **{**FOR_EXPORT, "since": "2.8"},
    ),
]
