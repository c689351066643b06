"""A captured model is silently wrong on an input that would have taken another way through Python.

Symptom: none. A branch keeps the example's side, a loop its count, and a number or an array its value.
No shim can repair that, but the graph can check it and raise. `traced` serves traces, with `old_onnx`,
and `exported` serves exports, with `drafts`.
"""

from torchshims.core import GUARDS
from torchshims.core.shim import TRACED, Route, Shim

SHIM = Shim.in_package(
    __name__,
    GUARDS,
    "a capture is silently wrong where Python has decided",
    since="1.0",
    serves=(*TRACED, Route.EXPORT),
    starts_late=True,
)
