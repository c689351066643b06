"""The shapes of an RNN's results, without running it."""

from __future__ import annotations

import functools

import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_map_only

from torchshims.capture import exporting
from torchshims.core.aliases import Function, Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import DryRun, Patches

OPS = [getattr(torch.ops.aten, name).input for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")]
_KEY = torch._C.DispatchKey.CompositeImplicitAutograd


def swap(patches: Patches) -> None:
    """torch looks in the op's kernels while it exports, and in the other table in its later passes."""
    for op in OPS:
        _replace(patches, op, op.py_kernels, _KEY)
        _replace(patches, op, decomposition_table, op)


def _replace(patches: Patches, op: Passed, table: dict[Passed, Function], key: object) -> None:
    def put(kernel: Function) -> None:
        table[key] = kernel
        op._dispatch_cache.clear()

    stock = table[key]
    if not isinstance(patches, DryRun):
        ours = functools.partial(_kernel, patches, op, stock)
        patches.on_undo(lambda: put(stock), on_top=lambda: table.get(key) is ours)
        put(ours)


def _kernel(patches: Patches, op: Function, stock: Function, *args: Passed, **kwargs: Passed) -> Passed:
    """torch also calls this to take the op apart. Then a graph is being recorded, and shapes alone would be garbage."""
    run = exporting.EXPORTER.current()
    is_ours = patches.live and run is not None and patches.name not in run.plan.without
    if not is_ours or kwargs or type(args[0]) is not FakeTensor or get_proxy_mode() is not None:
        return stock(*args, **kwargs)
    with Call(stock, args, kwargs) as call:
        return patches.shield(call, functools.partial(_results, call, op, *args), exporting.EXPORTER)


def _results(call: Call, op: Function, x: Tensor, hx: Passed, weights: list[Tensor], *options: Passed) -> object:
    is_bidirectional, is_batch_first = options[-2:]
    states = list(hx) if isinstance(hx, (list, tuple)) else [hx]
    tensors = [x, *states, *weights]
    # The dtypes are then not ours to tell, and may be an error.
    if len({(each.dtype, each.device) for each in tensors}) > 1 or torch.is_autocast_enabled(x.device.type):
        return call.unchanged()
    steps, batch = (x.size(1), x.size(0)) if is_batch_first else x.shape[:2]
    shapes = [(steps, batch, states[0].size(2) * (1 + is_bidirectional)), *(state.shape for state in states)]
    trained = next((each.sum() for each in tensors if each.requires_grad), 0)  # so that the results require grad
    output, *finals = (x.new_empty(shape) + trained for shape in shapes)
    results = (output.transpose(0, 1) if is_batch_first else output, *finals)
    if x.real_tensor is not None:
        _add_values(results, op, call.args)
    return results


def _add_values(results: tuple[Tensor, ...], op: Function, args: Passed) -> None:
    """`draft_export` computes real values beside the fake ones, and decides branches by them."""
    with unset_fake_temporarily(), no_dispatch(), torch._C._DisablePythonDispatcher():
        values = op(*tree_map_only(FakeTensor, lambda fake: fake.real_tensor, args))
    for result, value in zip(results, values):
        result.real_tensor = value
