"""The table of shims. Each module imports torch late, so the table can be read without it."""

from torchshims.core.shim import Shim
from torchshims.shims import guards
from torchshims.shims.bools import bool_script, bool_trace, export_checks, script_bool_dtype
from torchshims.shims.fx import (
    fx_arguments,
    fx_assign,
    fx_augmented,
    fx_builtins,
    fx_constants,
    fx_method,
    fx_source,
    fx_tensor_argument,
    fx_variable,
    fx_variable_call,
)
from torchshims.shims.jit import jit_names, save_function, script_casts, script_function, trace_closure, trace_modules
from torchshims.shims.layers import (
    attention,
    devices,
    export_rnn,
    index_assign,
    script_pooling,
    script_view,
    unflatten,
    view_dtype,
)
from torchshims.shims.legacy import export_legacy, legacy_tensors, script_constructors, script_legacy, script_shapes
from torchshims.shims.numbers import (
    eager_sizes,
    export_arithmetic,
    export_constants,
    export_numbers,
    size_arguments,
    size_builtins,
    size_math,
    size_pooling,
    size_tensor,
    tensor_item,
    traced_sizes,
)
from torchshims.shims.onnx import (
    export_ops,
    export_views,
    onnx_flags,
    onnx_function,
    onnx_ops,
    onnx_shapes,
    onnx_writes,
)
from torchshims.shims.packed import (
    export_packed,
    onnx_packed,
    onnx_unpaired,
    pack_lengths,
    packed_input,
    pad_length,
    rnn_batch,
)

SHIMS = {
    shim.name: shim
    for shim in (
        bool_trace.SHIM,
        onnx_flags.SHIM,
        onnx_function.SHIM,
        size_builtins.SHIM,
        size_math.SHIM,
        tensor_item.SHIM,
        pad_length.SHIM,
        pack_lengths.SHIM,
        rnn_batch.SHIM,
        packed_input.SHIM,
        trace_closure.SHIM,
        legacy_tensors.SHIM,
        traced_sizes.SHIM,
        size_pooling.SHIM,
        size_tensor.SHIM,
        size_arguments.SHIM,
        eager_sizes.SHIM,
        index_assign.SHIM,
        unflatten.SHIM,
        attention.SHIM,
        devices.SHIM,
        view_dtype.SHIM,
        trace_modules.SHIM,
        save_function.SHIM,
        onnx_unpaired.SHIM,
        onnx_packed.SHIM,
        onnx_shapes.SHIM,
        onnx_ops.SHIM,
        onnx_writes.SHIM,
        export_constants.SHIM,
        export_checks.SHIM,
        export_legacy.SHIM,
        export_rnn.SHIM,
        export_packed.SHIM,
        export_numbers.SHIM,
        export_arithmetic.SHIM,
        export_ops.SHIM,
        export_views.SHIM,
        jit_names.SHIM,
        script_function.SHIM,
        bool_script.SHIM,
        script_bool_dtype.SHIM,
        script_constructors.SHIM,
        script_legacy.SHIM,
        script_shapes.SHIM,
        script_casts.SHIM,
        script_pooling.SHIM,
        script_view.SHIM,
        fx_variable.SHIM,
        fx_variable_call.SHIM,
        fx_builtins.SHIM,
        fx_constants.SHIM,
        fx_arguments.SHIM,
        fx_augmented.SHIM,
        fx_assign.SHIM,
        fx_source.SHIM,
        fx_method.SHIM,
        fx_tensor_argument.SHIM,
    )
}


def with_guards() -> "dict[str, Shim]":
    """They come last, as they check what no shim has repaired."""
    return {**SHIMS, guards.SHIM.name: guards.SHIM}
