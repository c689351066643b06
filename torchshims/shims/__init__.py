"""The table of shims. Each module imports torch late, so the table can be read without it."""

from torchshims.shims import (
    bool_script,
    bool_trace,
    export_packed,
    fx_method,
    fx_source,
    fx_variable,
    fx_variable_call,
    index_assign,
    jit_names,
    legacy_tensors,
    onnx_packed,
    pack_lengths,
    packed_input,
    pad_length,
    rnn_batch,
    script_constructors,
    script_function,
    size_pooling,
    size_tensor,
    trace_closure,
    traced_sizes,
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
        legacy_tensors.SHIM,
        traced_sizes.SHIM,
        size_pooling.SHIM,
        size_tensor.SHIM,
        index_assign.SHIM,
        onnx_packed.SHIM,
        export_packed.SHIM,
        jit_names.SHIM,
        script_function.SHIM,
        bool_script.SHIM,
        script_constructors.SHIM,
        fx_variable.SHIM,
        fx_variable_call.SHIM,
        fx_source.SHIM,
        fx_method.SHIM,
    )
}
