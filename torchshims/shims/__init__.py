"""The table of shims. Each module imports torch late, so the table can be read without it."""

from torchshims.shims import (
    bool_trace,
    fx_variable,
    jit_names,
    onnx_packed,
    pack_lengths,
    packed_input,
    pad_length,
    rnn_batch,
    script_function,
    trace_closure,
)

SHIMS = {
    shim.name: shim
    for shim in (
        bool_trace.SHIM,
        pad_length.SHIM,
        pack_lengths.SHIM,
        rnn_batch.SHIM,
        packed_input.SHIM,
        trace_closure.SHIM,
        onnx_packed.SHIM,
        script_function.SHIM,
        jit_names.SHIM,
        fx_variable.SHIM,
    )
}
