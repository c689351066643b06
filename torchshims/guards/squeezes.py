"""An export takes it that `squeeze` keeps a dynamic axis. At size 1, a rank that Python has read is wrong."""

from __future__ import annotations

from typing import Iterator

import torch

from torchshims.capture import exporting, harmless
from torchshims.core import frames, trust
from torchshims.core.aliases import FxNode, Size, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.guards import words

_RESHAPING = ("aten.view.", "aten.reshape.", "aten.expand.", "aten.flatten.", "aten.sym_size.")


class _Squeezes:
    def __init__(self) -> None:
        self.kept: dict[FxNode, list[Size]] = {}  # by its node, the sizes that a squeeze would drop at 1


def swap(patches: Patches) -> None:
    fake = torch._subclasses.FakeTensor
    patches.wrap_op(torch, "squeeze", _squeeze)
    patches.wrap_method(fake, "squeeze", _squeeze)
    for name in "dim", "ndimension":
        patches.wrap_method(fake, name, _read, only=_is_after_squeeze)
    patches.watch_property(fake, "ndim", _read, only=_is_after_squeeze)


def _node(tensor: Tensor) -> FxNode:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    tracked = get_proxy_mode().tracer.tensor_tracker.get(tensor) if exporting.is_recording() else None
    return tracked and tracked.proxy.node


def _squeeze(call: Call, input: Tensor, dim: object = None) -> Tensor:
    result, axes = call.unchanged(), range(input.dim()) if dim is None else [dim] if isinstance(dim, int) else dim
    kept = [input.shape[axis] for axis in (axes if input.dim() else ()) if isinstance(input.shape[axis], torch.SymInt)]  # type: ignore[attr-defined]
    if kept and _node(result):
        exporting.run().state(_Squeezes).kept[_node(result)] = kept
    return result


def _is_after_squeeze(tensor: Tensor) -> bool:
    run = exporting.EXPORTER.current()
    return bool(run and run.state(_Squeezes).kept) and frames.is_users(frames.caller().f_code.co_filename)


def _read(call: Call, tensor: Tensor) -> object:
    kept, frame = exporting.run().state(_Squeezes).kept, frames.caller()
    place, squeezes = (
        (frame.f_code.co_filename, frame.f_lineno),
        [each for each in _behind(_node(tensor)) if each in kept],
    )
    if squeezes and harmless.use(exporting.run()) is harmless.Use.DECISION and not trust.covers(*place):
        for size in (size for each in squeezes for size in kept.pop(each)):
            holds = torch.scalar_tensor(size, dtype=torch.int64, device="cpu") != 1
            torch._assert_async(holds, words.failure("the example's rank after a squeeze", *place))
    return call.unchanged()


def _behind(node: FxNode) -> Iterator[FxNode]:
    """As far as the rank carries over."""
    pending, seen = [node] if node else [], set()
    for each in pending:
        if each not in seen and not str(each.target).startswith(_RESHAPING):
            seen.add(each)
            pending += each.all_input_nodes
            yield each
