"""FX pastes literals and names into source where Python reads them otherwise.

Symptom: `(-1) ** n` silently changes its sign, and a child named `in` gives a SyntaxError.
Cause: the generator writes `-1 ** n` and `self.in`. Source without these two stays as it is.
"""

from __future__ import annotations

import keyword
from typing import Any, Callable

from torchshims.core.patches import Patches
from torchshims.core.shim import Shim
from torchshims.shims import probing


class PowerTemplate(str):
    def format(self, *operands: Any, **named: Any) -> str:
        base, *rest = operands
        return super().format(f"({base})" if str(base).startswith("-") else base, *rest, **named)


def apply(patches: Patches) -> None:
    patches.after_import("torch.fx", lambda: _patch(patches))


def _patch(patches: Patches) -> None:
    from torch.fx import graph

    patches.wrap(graph, "_format_target", _format_target)
    templates = graph.magic_methods
    patches.set(graph, "magic_methods", dict(templates, pow=PowerTemplate(templates["pow"])))


def _format_target(stock: Callable[[str, str], str], base: str, target: str) -> str:
    for name in target.split("."):
        base = f'getattr({base}, "{name}")' if keyword.iskeyword(name) else stock(base, name)
    return base


def probe() -> None:
    import torch

    fx, x = probing.require("torch.fx"), torch.randn(4)
    probing.expect_same(fx.symbolic_trace(lambda x: x * (-1) ** x.size(0))(x), x)


SHIM = Shim(
    "fx-source", "FX source flips (-1) ** n and breaks on keywords", apply, probe, since="1.8", error="invalid syntax"
)
