"""The table of shims. Each module imports torch late, so the table can be read without it."""

from torchshims.shims import bool_trace, fx_variable, jit_names, pad_length, script_function

SHIMS = {
    shim.name: shim
    for shim in (
        bool_trace.SHIM,
        pad_length.SHIM,
        script_function.SHIM,
        jit_names.SHIM,
        fx_variable.SHIM,
    )
}
