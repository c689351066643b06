"""`draft_export` takes the example's side of a test on data, unchecked. torch 2.8's ONNX exporter falls back on it."""

from __future__ import annotations

import torch

from torchshims.capture import exits, exporting, harmless, trees
from torchshims.capture.conditions import exported, statements
from torchshims.core import frames, trust
from torchshims.core.aliases import Tensor
from torchshims.core.calls import Call
from torchshims.guards import words


def branch(call: Call, tensor: Tensor, exit: exits.Exit) -> None:
    from torch.utils._mode_utils import no_dispatch

    real = getattr(tensor, "real_tensor", None)  # only a draft has one
    if real is None or real.numel() != 1 or (exit.way is exits.Way.ITEM and tensor.dtype != torch.bool):
        return
    if not exporting.is_recording() or not _depends_on_input(tensor):
        return
    place, use = exported.models_line(frames.caller()), harmless.use(exporting.run(), is_truth=True)
    if use in (harmless.Use.NONE, harmless.Use.PART_OF_CHECK) or trust.covers(*place):
        return
    with no_dispatch(), torch._C.DisableTorchFunction():
        side = bool(real)
    message = words.failure(statements.in_words(side), *place)
    torch._assert_async(tensor.bool() if side else tensor.logical_not(), message)


def _depends_on_input(tensor: Tensor) -> bool:
    """Weights are placeholders too, but torch tracks the inputs alone. A write reaches all that share its memory."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    def memory(*values: object) -> set[int]:
        return {each.untyped_storage()._cdata for each in trees.tensors(values)}

    reached = memory(*(each.fake for each in tensor.fake_mode.shape_env.tracked_fakes))
    nodes = set()
    for node in get_proxy_mode().tracer.graph.nodes:
        if any(each in nodes or reached & memory(each.meta.get("val")) for each in node.all_input_nodes):
            nodes.add(node)
            reached |= memory(node.meta.get("val"))
    return bool(reached & memory(tensor))
