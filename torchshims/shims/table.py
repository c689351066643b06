"""The table of shims. A shim's own module is imported only when it is applied, so this can be read without torch."""

from __future__ import annotations

from torchshims import flow, guards
from torchshims.core.shim import Shim
from torchshims.shims import bools, calls, fx, jit, layers, legacy, numbers, onnx, packed

# Where two shims wrap one function or repair one graph, the first here goes first.
_ORDER = """
nested-calls checkpoint compiled data-parallel backward-hooks scripted-child returned-inputs vmap autocast
bool-trace onnx-flags onnx-function size-builtins size-math tensor-item pad-length pack-lengths rnn-batch
packed-input trace-closure legacy-tensors traced-sizes size-pooling size-tensor size-arguments eager-sizes
index-assign unflatten attention devices view-dtype trace-modules save-function onnx-unpaired onnx-packed
onnx-shapes onnx-ops custom-ops onnx-writes export-constants export-checks export-legacy export-rnn export-packed
export-ones export-hashes export-varargs
export-numbers export-arithmetic export-ops export-views jit-names script-function bool-script script-bool-dtype
script-constructors script-legacy script-shapes script-casts script-pooling script-view fx-variable fx-variable-call
fx-builtins fx-constants fx-arguments fx-augmented fx-assign fx-source fx-method fx-tensor-argument
branches loops static
""".split()

_DECLARED = [
    shim for subject in (bools, calls, flow, fx, jit, layers, legacy, numbers, onnx, packed) for shim in subject.SHIMS
]
SHIMS = {shim.name: shim for shim in sorted(_DECLARED, key=lambda shim: _ORDER.index(shim.name))}


def with_guards() -> dict[str, Shim]:
    """They come last, as they check what no shim has repaired."""
    return {**SHIMS, guards.SHIM.name: guards.SHIM}
