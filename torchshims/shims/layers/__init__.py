"""torch's own ops and layers."""

import functools

from torchshims.core.shim import FOR_EXPORT, FOR_SCRIPT, FOR_TRACE, TRACED, Route, Shim

declare = functools.partial(Shim.in_package, __name__)

SHIMS = [
    declare("index-assign", "y[rows] = v traced with one row takes no more", serves=TRACED),
    declare(
        "unflatten",
        "the tracer refuses unflatten",
        before="1.13",
        error="Named tensors are not supported with the tracer",
        **FOR_TRACE,
    ),
    declare(
        "attention",
        "attention layers take a path that holds only for the example",
        since="1.13",
        error="Graphs differed across invocations|_transformer_encoder_layer_fwd|_native_multi_head_attention",
        serves=(*TRACED, Route.EXPORT),
        starts_late=True,
    ),
    declare("devices", "a trace keeps the example's device", since="1.11", serves=(Route.TRACE,), starts_late=True),
    declare(
        "view-dtype",
        "view(dtype) cannot be traced and loaded",
        since="1.11",
        error=r"We don't have an op for aten::view\b|shape '\[\d+\]' is invalid for input",
        serves=(Route.TRACE,),
        starts_late=True,
    ),
    declare(
        "export-rnn",
        "torch.export fixes an RNN's number of steps",
        error="specialized it to be a constant|Guard failed|Expected input at .* to be equal to",
        **FOR_EXPORT,
    ),
    declare(
        "script-pooling",
        "script refuses None in an adaptive pooling size",
        error=r"(?s)adaptive_\w+_pool.*for argument 'output_size'",
        **FOR_SCRIPT,
    ),
    declare("script-view", "script reads view(dtype) as a size", **FOR_SCRIPT),
]
