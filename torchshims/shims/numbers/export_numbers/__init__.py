"""`len(x)`, `int(n)`, `float(n)` and `math.sqrt(n)` fix a dynamic size in `torch.export`.

Symptom: "You marked ... as dynamic but your code specialized it to be a constant", or with
`Dim.AUTO` a program that takes the example's size alone.
Cause: they have to return a Python number. We return torch's symbolic one: `conversions` makes it,
`answers` has it pass for an int, and `saving` leaves only ops that `torch.export.save` knows.
"""

from __future__ import annotations

import functools
import operator

import torch

from torchshims.capture import exporting, probing
from torchshims.core.aliases import Tensor
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.shims.numbers.export_numbers import answers, conversions, saving, slices, symbols


def apply(patches: Patches) -> None:
    exporting.during(patches, functools.partial(conversions.swap, patches))
    exporting.after(patches, functools.partial(saving.lower, patches.name))
    exporting.during(patches, answers.swap, when=operator.attrgetter("sizes_as_ints"))
    exporting.examine(patches, functools.partial(symbols.examine, patches.name))
    if torch_is_before("2.10"):
        exporting.during(patches, slices.swap)
    patches.is_optional = True


def probe() -> None:
    def model(x: Tensor) -> Tensor:
        return x[:, : int(x.size(1) / 2)].sum(0) / len(x)

    probing.expect_export_follows(model, (torch.randn(2, 6),), (torch.randn(3, 9),))
