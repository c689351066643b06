"""What is put in place at `import torch`, so that the other shims can wait for the first capture."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from torchshims.capture import exporting, scripting, tracing
from torchshims.core import imports

if TYPE_CHECKING:
    from torchshims.core.postponing import Postponed
    from torchshims.core.shim import Shim


def wait_for_capture(postponed: Postponed) -> None:
    import torch

    tracing.TRACER.on_first_use(postponed.hooks, postponed.load)
    if scripting.is_hookable():
        scripting.COMPILER.on_first_use(postponed.hooks, postponed.load)
    if str(torch.__version__).startswith("1.") and "torch.fx" not in sys.modules:
        # Here only FX needs a shim outside a capture, and even to look at the gates would cost 2%.
        imports.after("torch.fx", postponed.load_in_import)
        return
    from torchshims.capture import fx_tracing

    fx_tracing.TRACER.on_first_use(postponed.hooks, postponed.load)
    postponed.apply(_outside_a_capture())
    for module in exporting.MODULE, exporting.ONNX_MODULE:  # they take seconds to load, and we next to nothing
        imports.after(module, postponed.load_in_import)


def _outside_a_capture() -> dict[str, Shim]:
    """The shims that patch something which torch may use before any hook on a capture is reached."""
    from torchshims.shims.fx import fx_method, fx_source, fx_tensor_argument, fx_variable
    from torchshims.shims.jit import jit_names, script_function, trace_modules

    modules = jit_names, script_function, trace_modules, fx_variable, fx_source, fx_method, fx_tensor_argument
    return {module.SHIM.name: module.SHIM for module in modules}
