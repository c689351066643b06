"""FX pastes literals and names into source where Python reads them otherwise.

Symptom: `(-1) ** n` silently changes its sign, and a child named `in` gives a SyntaxError.
Cause: the generator writes `-1 ** n` and `self.in`. Source without these two stays as it is.
"""

from __future__ import annotations

import keyword

from torchshims.capture import fx_tracing
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import Route, Shim
from torchshims.shims import probing


class PowerTemplate(str):
    def format(self, *operands: object, **named: object) -> str:
        base, *rest = operands
        return super().format(f"({base})" if str(base).startswith("-") else base, *rest, **named)


def apply(patches: Patches) -> None:
    from torch.fx import graph

    patches.wrap(graph, "_format_target", _format_target)
    templates = graph.magic_methods
    patches.set(graph, "magic_methods", dict(templates, pow=PowerTemplate(templates["pow"])))


def _format_target(call: Call, base: str, target: str) -> str:
    for name in target.split("."):
        base = f'getattr({base}, "{name}")' if keyword.iskeyword(name) else call.stock(base, name)
    return base


def probe() -> None:
    import torch

    fx, x = probing.require("torch.fx"), torch.randn(4)
    probing.expect_same(fx.symbolic_trace(lambda x: x * (-1) ** x.size(0))(x), x)


SHIM = Shim(
    "fx-source",
    "FX source flips (-1) ** n and breaks on keywords",
    apply,
    probe,
    since="1.8",
    error="invalid syntax",
    serves=(Route.FX,),
    waits_for=fx_tracing.MODULE,
)
