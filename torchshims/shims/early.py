"""What is put in place at `import torch`, so that the other shims can wait for the first capture."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import torch
from torch import nn

from torchshims.capture import exporting, scripting, tracing
from torchshims.core import imports, patches
from torchshims.core.aliases import Function, Passed
from torchshims.core.patches import Patches

if TYPE_CHECKING:
    from torchshims.core.postponing import Postponed
    from torchshims.core.shim import Shim


def wait_for_capture(postponed: Postponed) -> None:
    patches.note_functions(torch.functional, nn.functional, nn.utils.rnn, nn.RNNBase, nn.RNN, nn.GRU, nn.LSTM)
    tracing.TRACER.on_first_use(postponed.hooks, postponed.load)
    if scripting.is_hookable():
        scripting.COMPILER.on_first_use(postponed.hooks, postponed.load)
    if str(torch.__version__).startswith("1.") and "torch.fx" not in sys.modules:
        _without_any_shim(postponed)
        return
    _wait_for_fx(postponed)
    postponed.apply(_outside_a_capture())
    for module in exporting.MODULE, exporting.ONNX_MODULE:  # they take seconds to load, and we next to nothing
        imports.after(module, postponed.load_in_import)


def _without_any_shim(postponed: Postponed) -> None:
    """torch 1.x imports so quickly that even a look at the gates would add 2%. It needs only two more hooks."""

    def loading(hooks: Patches, stock: Function) -> Function:
        def trace_module(*args: object, **kwargs: object) -> Passed:
            postponed.load()  # torch looks at the module before its tracer starts
            return stock(*args, **kwargs)

        return trace_module

    def with_fx() -> None:
        if postponed.hooks.live:
            _wait_for_fx(postponed)
            postponed.load_in_import()

    if hasattr(torch.jit, "_trace"):
        postponed.hooks.replace(torch.jit._trace, "trace_module", loading, in_place=True)
    imports.after("torch.fx", with_fx)


def _wait_for_fx(postponed: Postponed) -> None:
    from torchshims.capture import fx_tracing

    fx_tracing.TRACER.on_first_use(postponed.hooks, postponed.load)


def _outside_a_capture() -> dict[str, Shim]:
    """The shims that patch something which torch uses outside the hooks on its captures."""
    from torchshims.shims import fx, jit

    names = "jit-names save-function script-function trace-modules fx-variable fx-source fx-method fx-tensor-argument"
    declared = {shim.name: shim for shim in (*jit.SHIMS, *fx.SHIMS)}
    return {name: declared[name] for name in names.split()}
