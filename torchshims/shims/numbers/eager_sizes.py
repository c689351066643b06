"""A traced size is a tensor, where the model or torch needs the int that it is in eager code.

Symptom: a failed `assert isinstance(n, int)`, "must be bool, not Tensor", "must be tuple of ints".
And, silently, `x[[h, w]]` indexes two axes, and `small.sum() * n` has another dtype.
Cause: the tracer has only tensors to follow. Much code is written for that, so this shim waits until
stock's way has failed, and then has the model run again with sizes that pass for ints.
"""

from __future__ import annotations

import functools
import traceback
from typing import Iterator

from torchshims.capture import numbers, sizes, tracing
from torchshims.capture.run import Member, Run
from torchshims.capture.tracing.tracer import Recording
from torchshims.core import frames
from torchshims.core.aliases import Graph, Owner, Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import TRACED, Shim
from torchshims.shims import probing
from torchshims.shims.numbers import _misreadings


class _Tried:
    def __init__(self) -> None:
        self.ints = False
        self.ops: set[tuple[Owner, str]] = set()


def apply(patches: Patches) -> None:
    tracing.TRACER.on_failure(patches, functools.partial(_plain_arguments, patches))
    numbers.enable(patches, drop_first=True)
    tracing.TRACER.on_failure(patches, functools.partial(_ints_after_failure, patches))
    tracing.after(patches, functools.partial(_ints_where_misread, patches))


def _plain_arguments(shim: Patches, run: Run, error: Exception) -> bool:
    """torch's parser has refused a tensor. Which op it was shows in the names that the failing function uses."""
    tried = run.lessons(_Tried).ops
    if not isinstance(error, TypeError) or not run.state(Recording).failed_with_sizes or shim.name in run.left_out:
        return False
    frame = [
        frame
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if not frames.is_ours(frame) and not frames.is_stand_in(frame)
    ][-1]
    new = set(_ops(frame.f_code.co_names, str(error))) - tried
    tried |= new
    run.swaps += [Member(shim, functools.partial(_swap_op, *op)) for op in new]
    return bool(new)


def _ops(names: tuple[str, ...], message: str) -> Iterator[tuple[Owner, str]]:
    import torch

    homes = (torch, torch.Tensor, torch.nn.functional, torch._C._nn, torch.fft, torch.linalg)
    for home, name in ((home, name) for home in homes for name in names):
        function: Passed = getattr(home, name, None) if name in dir(home) else None
        if type(function) in (type(len), type(list.append)) and f"{function.__name__}()" in message:
            yield home, name


def _swap_op(home: Owner, name: str, patches: Patches) -> None:
    wrap = patches.wrap_method if isinstance(home, type) else patches.wrap_op
    wrap(home, name, functools.partial(_pass, getattr(home, name).__name__))


def _pass(name: str, call: Call, *args: Passed, **kwargs: Passed) -> Passed:
    from torchshims.capture.numbers import arguments

    try:
        return call.unchanged()
    except TypeError:
        if not arguments.entries_in((args, kwargs), sizes_too=True):
            raise
    with call.checking():
        return arguments.with_plain_numbers(name, call.stock, args, kwargs, sizes_too=True)


def _ints_after_failure(shim: Patches, run: Run, error: Exception) -> bool:
    if not run.state(Recording).failed_with_sizes or not _use_ints(shim, run):
        return False
    run.left_out.difference_update(numbers.dropped_first)
    return True


def _ints_where_misread(shim: Patches, graph: Graph) -> bool:
    run = tracing.run()
    is_settled = run.lessons(_Tried).ints or tracing.found_nothing_before(shim)
    if not is_settled and _misreadings.found_in(graph) and _use_ints(shim, run):
        run.again()
    return False


def _use_ints(shim: Patches, run: Run) -> bool:
    tried = run.lessons(_Tried)
    if tried.ints:
        return False
    tried.ints = True
    run.swaps.append(Member(shim, _swap_sizes))
    return True


def _swap_sizes(patches: Patches) -> None:
    import torch

    patches.wrap_property(torch.Tensor, "shape", _as_ints, lambda call, *args: call.unchanged())
    for name in ("size", "numel", "nelement"):
        patches.wrap_method(torch.Tensor, name, _as_ints)


def _as_ints(call: Call, tensor: Tensor, *args: Passed, **kwargs: Passed) -> Passed:
    import torch

    from torchshims.capture.numbers import ledger, lifting, number

    def as_int(size: Passed) -> Passed:
        if not sizes.is_size(size):
            return size
        entry = lifting.of_size(size)
        return number.hand_out(ledger.Entry(entry.plain, entry.tensor))

    read = call.unchanged()
    return torch.Size(list(map(as_int, read))) if isinstance(read, torch.Size) else as_int(read)


def probe() -> None:
    import torch

    probing.require_range(SHIM)

    def model(x: torch.Tensor) -> torch.Tensor:
        if not isinstance(x.size(0), int):
            raise TypeError("a size is no int")
        return x.reshape(x.size(0), -1)

    probing.expect_trace_follows(model, (torch.randn(2, 3, 2),), (torch.randn(4, 3, 2),))


SHIM = Shim(
    "eager-sizes",
    "a traced size is refused where an int is needed",
    apply,
    probe,
    since="1.8",
    error=r"must be (a )?(bool|tuple of ints|int)\b.*Tensor|invalid combination of arguments - got \(.*Tensor",
    serves=TRACED,
)
