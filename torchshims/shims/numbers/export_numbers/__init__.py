"""`len(x)`, `int(n)`, `float(n)` and `math.sqrt(n)` fix a dynamic size in `torch.export`.

Symptom: "You marked ... as dynamic but your code specialized it to be a constant", or with
`Dim.AUTO` a program that takes the example's size alone.
Cause: they have to return a Python number. We return torch's symbolic one: `conversions` makes it,
`answers` has it pass for an int, and `saving` leaves only ops that `torch.export.save` knows.
"""

from __future__ import annotations

import functools
import operator

from torchshims.capture import exporting, own_errors
from torchshims.core.aliases import Tensor
from torchshims.core.patches import Patches
from torchshims.core.shim import Route, Shim, torch_is_before
from torchshims.shims import probing


def apply(patches: Patches) -> None:
    from torchshims.shims.numbers.export_numbers import answers, conversions, saving, slices, symbols

    exporting.during(patches, functools.partial(conversions.swap, patches))
    exporting.after(patches, functools.partial(saving.lower, patches.name))
    exporting.during(patches, answers.swap, when=operator.attrgetter("sizes_as_ints"))
    exporting.examine(patches, functools.partial(symbols.examine, patches.name))
    own_errors.watch(exporting.EXPORTER, patches)
    if torch_is_before("2.10"):
        exporting.during(patches, slices.swap)
    patches.is_optional = True


def probe() -> None:
    import torch

    def model(x: Tensor) -> Tensor:
        return x[:, : int(x.size(1) / 2)].sum(0) / len(x)

    probing.expect_export_follows(model, (torch.randn(2, 6),), (torch.randn(3, 9),))


SHIM = Shim(
    "export-numbers",
    "len, int, float and math fix a size in torch.export",
    apply,
    probe,
    since="2.8",
    error="specialized it to be a constant|Guard failed|Expected input at .* to be equal to",
    serves=(Route.EXPORT,),
    waits_for=exporting.LATE,
)
