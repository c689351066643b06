"""FX pastes literals and names into source where Python reads them otherwise.

Symptom: `(-1) ** n` silently changes its sign, and a child named `in` or `a"b` gives a SyntaxError.
Cause: the generator writes `-1 ** n` and `self.in`, and escapes nothing. Other source stays as it is.
"""

from __future__ import annotations

import json
import keyword
import unicodedata

import torch
from torch import fx

from torchshims.capture import probing
from torchshims.core import journal
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


class PowerTemplate(str):
    def format(self, *operands: object, **named: object) -> str:
        base, *rest = operands
        if str(base).startswith("-"):
            base = f"({base})"
            journal.note("fx-source")
        return super().format(base, *rest, **named)


def apply(patches: Patches) -> None:
    from torch.fx import graph

    patches.wrap(graph, "_format_target", _format_target)
    templates = graph.magic_methods
    patches.set(graph, "magic_methods", dict(templates, pow=PowerTemplate(templates["pow"])))


def _format_target(call: Call, base: str, target: str) -> object:
    if all(map(_is_pasted_right, target.split("."))):
        return call.unchanged()
    for name in target.split("."):
        base = (
            call.stock(base, name)
            if _is_pasted_right(name)
            else f"getattr({base}, {json.dumps(name, ensure_ascii=False)})"
        )
    return base


def _is_pasted_right(name: str) -> bool:
    if name.isidentifier():  # Python reads `self.µ` with another letter
        return not keyword.iskeyword(name) and unicodedata.normalize("NFKC", name) == name
    return name.isprintable() and not {'"', "\\"}.intersection(name)


def probe() -> None:
    x = torch.randn(4)
    probing.expect_same(fx.symbolic_trace(lambda x: x * (-1) ** x.size(0))(x), x)
