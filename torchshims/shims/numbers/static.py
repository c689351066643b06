"""A trace for a converter needs the example's sizes as constants, and stock torch keeps those unchecked.

Symptom: silently wrong on other sizes. Where the other shims let a size follow the input instead, the converter fails.
Cause: a converter takes a kernel or a device only as a constant. So `capture.static` has those shims
keep the constant, and we check it.
"""

from __future__ import annotations

import torch

from torchshims.capture import conditions, exporting, jit, probing, static, tracing
from torchshims.core import frames, installer, journal
from torchshims.core.aliases import Graph, Module, Tensor
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.guards import traced, words


def apply(patches: Patches) -> None:
    traced.enable(patches, _guard)
    patches.is_optional = True
    if not torch_is_before("2.8"):
        exporting.once_loaded(patches, lambda: exporting.after(patches, _tell_of_export))


def _tell_of_export(module: Module) -> None:
    """There torch itself makes a constant of each size that is not marked as dynamic."""
    if not exporting.run().state(exporting.Export).has_dynamic_shapes:
        exporting.run().on_success.append(lambda: journal.note_static("the export has no dynamic axis"))


def _guard(graph: Graph) -> bool:
    needs, reason = static.choice()
    if needs and not tracing.recording().is_repeat:
        tracing.run().on_success.append(lambda: journal.note_static(reason))
    assumed = conditions.of_trace(graph, among=static.assumptions())
    remedy = f"It is static, since {reason}. Make it with static=False, or TORCHSHIMS_STATIC=0, to take other inputs."
    return traced.enforce(graph, assumed, remedy if needs else words.REMEDY)


def probe() -> None:
    def model(x: Tensor) -> Tensor:
        return x[: int(x.size(0) / 2)]

    before, installer.static = installer.static, True
    try:
        trace = jit.function("trace")(frames.as_users(model), (torch.ones(4),))
    finally:
        installer.static = before
    probing.expect_same(trace(torch.ones(5)), model(torch.ones(5)))
    probing.expect_refusal(trace, torch.ones(8), "the example's size is kept in silence")
