"""`jit.script` refuses None in an adaptive pooling size: `nn.AdaptiveAvgPool2d((None, 1))`.

Symptom: "Expected a value of type 'List[int]' for argument 'output_size'".
Cause: the functions are annotated with ints alone. We give each an overload that takes None, after
torch's own, so that any other call compiles as before.
"""

from __future__ import annotations

import functools
import re
from typing import Sequence

import torch

from torchshims.capture import graphs, probing, scripting
from torchshims.core import journal
from torchshims.core.aliases import Function, Graph, Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

_NAME = re.compile(r"_?adaptive_(avg|max)_pool([23])d(_with_indices)?")
_OVERLOAD = """
def {name}(input: Tensor, output_size: List[Optional[int]]{flag}):
    sizes: List[int] = []
    for axis, size in enumerate(output_size):
        sizes.append(input.size(axis - len(output_size)) if size is None else size)
    return torch.ops.aten.adaptive_{kind}_pool{axes}d(input, sizes){pick}
"""


def apply(patches: Patches) -> None:
    scripting.during(patches, _swap)
    scripting.after(patches, _has_calls)


def _swap(patches: Patches) -> None:
    patches.prepare(torch.jit._script, "_get_overloads", _overloads)


def _overloads(call: Call, function: Function) -> Sequence[object]:
    found = call.unchanged()
    is_pool = _NAME.fullmatch(function.__name__) and function.__module__ == "torch.nn.functional"
    if found is not None or not is_pool:
        return found  # type: ignore[no-any-return]
    return [torch.jit._recursive.try_compile_fn(function, None), _taking_none(function.__name__)]


@functools.lru_cache(maxsize=None)
def _taking_none(name: str) -> Passed:
    kind, axes, with_indices = _NAME.findall(name)[0]
    flag = ", return_indices: bool = False" if kind == "max" else ""
    pick = "[0]" if kind == "max" and not with_indices else ""
    source = _OVERLOAD.format(name=f"{name}_with_none", kind=kind, axes=axes, flag=flag, pick=pick)
    qualified = f"__torch__.torch.nn.functional.{name}_with_none"
    defaults = {"return_indices": False} if flag else {}
    return torch._C._jit_script_compile(
        qualified, torch._C._parse_source_def(source), lambda name: torch if name == "torch" else None, defaults
    )


def _has_calls(compiled: Graph) -> bool:
    nodes = (node for _, node in graphs.find_all(compiled, ("prim::CallFunction",)))
    calls = [node for node in nodes if '_with_none"' in str(graphs.source(node).node())]
    journal.changing(*calls)
    return bool(calls)


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.adaptive_avg_pool2d(x, (None, 2))

    probing.expect_script_agrees(model, torch.randn(1, 2, 3, 4))
