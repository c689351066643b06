"""`torch.export` fixes a dynamic axis on which the example has size 1.

Symptom: "You marked ... as dynamic but your code specialized it to be a constant", or with `Dim.AUTO` a program
that takes size 1 alone.
Cause: torch makes no symbol for a size of 1. Its `backed_size_oblivious` does, but then attention and `reshape` still
fix the size, the program may not load, and it can be wrong on the example. An ordinary program takes size 1 too. So
`widening` hands torch a larger example, `questions` keeps the model from noticing, and `checking` finds the axes on
which the program would not do for the real one. Those are left to torch in the next attempt.
"""

from __future__ import annotations

import functools
import sys

import torch

from torchshims.capture import exporting, own_errors, probing
from torchshims.capture.retry import Fact
from torchshims.core import journal
from torchshims.core.aliases import FxNode, Module, Tensor
from torchshims.core.patches import Patches
from torchshims.shims.numbers.export_ones import checking, questions, widening


def apply(patches: Patches) -> None:
    widened = functools.partial(exporting.EXPORTER.swap_now, patches, questions.swap)
    exporting.during(patches, functools.partial(widening.swap, widened))
    exporting.examine(patches, _examine)
    # The check has to see the assertions that the branches and the guards add, so it comes after all repairs.
    last = Patches(patches.name, sys.maxsize)
    patches.on_undo(last.undo)
    exporting.after(last, checking.check)
    exporting.after(last, _loosen_views)
    patches.is_optional = True


def _examine(error: Exception) -> None:
    now = exporting.run().state(widening.Widened)
    if own_errors.is_own(error):
        fact = Fact.NEEDED_ONE  # It also keeps an error about our sizes from the user.
    elif now.ones and not isinstance(error, TypeError):
        fact = Fact.FAILED_WIDER
    else:
        fact = Fact.REFUSED_WIDER  # Other shims can mend a symbolic size that an op has refused, so they try first.
    if now.ones or now.left:
        # A symbol that was left to the ONNX exporter fails where it has to broadcast.
        widening.give_up(fact, now.suspects() or now.left, as_constants=not now.ones)


def _loosen_views(module: Module) -> None:
    """`run_decompositions` gives attention's result another layout. A later `view` takes that only at size 1."""
    if exporting.run().state(widening.Widened).ones and not exporting.for_onnx():
        behind: set[FxNode] = set()
        for node in module.graph.nodes:
            if "scaled_dot_product" in str(node.target) or not behind.isdisjoint(node.all_input_nodes):
                behind.add(node)
                if node.target is torch.ops.aten.view.default:
                    journal.changing(node)
                    node.target = torch.ops.aten.reshape.default
        module.recompile()


def probe() -> None:
    def model(x: Tensor) -> Tensor:
        return x.t().reshape(-1) * 2

    probing.expect_export_follows(model, (torch.randn(1, 4),), (torch.randn(2, 4),))
