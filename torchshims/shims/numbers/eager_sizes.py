"""A traced size is a tensor, where the model or torch needs the int that it is in eager code.

Symptom: a failed `assert isinstance(n, int)`, "must be bool, not Tensor", "must be tuple of ints".
And, silently, `x[[h, w]]` indexes two axes, and `small.sum() * n` has another dtype.
Cause: the tracer has only tensors to follow. Much code is written for that, so this shim waits until
stock's way has failed, and then has the model run again with sizes that pass for ints.
"""

from __future__ import annotations

import functools
import linecache
import operator
import re
import traceback
from types import FrameType
from typing import Iterator

import torch

from torchshims.capture import bytecode, graphs, numbers, probing, shadows, sizes, tracing
from torchshims.capture.numbers import arguments, ledger, lifting, listing, number
from torchshims.capture.retry import Fact
from torchshims.core import GUARDS, frames
from torchshims.core.aliases import Graph, Owner, Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.numbers import _misreadings


def apply(patches: Patches) -> None:
    numbers.enable(patches, drop_first=True)
    tracing.after(patches, functools.partial(_report_misreading, patches))
    tracing.examine(patches, _examine)
    tracing.during(patches, _swap_answers)
    tracing.during(patches, _swap_ops, when=operator.attrgetter("plain_ops"))
    tracing.during(patches, _swap_sizes, when=lambda plan: plan.sizes_as_ints and not plan.misread_lines)


def _swap_answers(patches: Patches) -> None:
    shadows.builtin(patches, "isinstance", lambda args: _may_be_size(args[0]), _is_instance)
    shadows.builtin(patches, "type", lambda args: len(args) == 1 and _may_be_size(args[0]), _type)


def _may_be_size(value: Passed) -> bool:
    """A followed number counts if stock torch has a traced size in its place, as for `max(x.shape)`."""
    return sizes.may_be_size(value) or (numbers.among([value]) and value.entry.is_tensor_on_stock)


def _is_instance(call: Call, size: Tensor, kinds: Passed) -> object:
    """A size passes for a number too. It stays a tensor to code that asks for one, which is written for a trace."""
    return call.unchanged() or (sizes.is_size(size) and isinstance(0.0 if size.is_floating_point() else 0, kinds))


def _type(call: Call, size: Tensor) -> object:
    frame, is_number = frames.caller(), numbers.among([size])
    kind = float if (isinstance(size, float) if is_number else size.is_floating_point()) else int
    is_asked = re.search(rf"\b{kind.__name__}\b(?!\()", linecache.getline(frame.f_code.co_filename, frame.f_lineno))
    if is_asked and (is_number or sizes.is_size(size)):
        return kind
    return torch.Tensor if is_number else call.unchanged()


def _report_misreading(shim: Patches, graph: Graph) -> bool:
    run = tracing.run()
    if not run.plan.sizes_as_ints and not tracing.found_nothing_before(shim) and _misreadings.found_in(graph):
        run.report(Fact.MISREAD_SIZE)
    return False


def _examine(error: Exception) -> None:
    run, now = tracing.run(), tracing.recording()
    if now.has_returned or not now.tracer or not graphs.find(now.tracer.graph(), "prim::NumToTensor"):
        return
    run.report(Fact.READ_SIZE, *numbers.dropped_first)
    stack = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    *_, frame = stack[0], *(each for each in stack if not frames.is_ours(each) and not frames.is_stand_in(each))
    if GUARDS in tracing.TRACER.names() and _is_for_a_list_of_sizes(error, frame):
        run.report(Fact.LISTED_SIZE, (frame.f_code.co_filename, frame.f_lineno))
    if tracing.TRACER.has("eager-sizes") and isinstance(error, TypeError):
        # torch's parser may have refused a tensor. Which op it was shows in the names that the failing function uses.
        run.report(Fact.REFUSED_SIZE, *_ops(frame.f_code.co_names, str(error)))
    elif tracing.TRACER.has("eager-sizes") and _misreadings.found_in(now.tracer.graph()):
        run.report(Fact.MISREAD_SIZE)


def _is_for_a_list_of_sizes(error: Exception, frame: FrameType) -> bool:
    """Whether torch has failed on an index that is a list of ints, of which stock torch has some as tensors."""
    is_subscript = bytecode.callees(frame.f_code).get(frame.f_lasti) == "[]"
    if not (is_subscript and isinstance(error, (SystemError, listing.HiddenList))):
        return False
    index = listing.variable(frame)
    if index is None:  # We cannot look at it, and go by what made the sizes ints.
        return tracing.run().plan.sizes_as_ints
    is_ints = type(index) is list and all(isinstance(item, int) for item in index)
    return is_ints and any(number.may_be_tensor(entry) for entry in arguments.entries_in(index))


def _ops(names: tuple[str, ...], message: str) -> Iterator[tuple[Owner, str]]:
    homes = (torch, torch.Tensor, torch.nn.functional, torch._C._nn, torch.fft, torch.linalg)
    for home, name in ((home, name) for home in homes for name in names):
        function: Passed = getattr(home, name, None) if name in dir(home) else None
        if type(function) in (type(len), type(list.append)) and f"{function.__name__}()" in message:
            yield home, name


def _swap_ops(patches: Patches) -> None:
    run = tracing.TRACER.current()  # There is none in a dry run.
    for home, name in run.plan.plain_ops if run else ():
        wrap = patches.wrap_method if isinstance(home, type) else patches.wrap_op
        wrap(home, name, functools.partial(_pass, getattr(home, name).__name__))


def _pass(name: str, call: Call, *args: object, **kwargs: object) -> object:
    try:
        return call.unchanged()
    except TypeError:
        if not arguments.entries_in((args, kwargs), sizes_too=True):
            raise
    with call.checking():
        return arguments.with_plain_numbers(name, call.stock, args, kwargs, sizes_too=True)


def _swap_sizes(patches: Patches) -> None:
    patches.wrap_property(torch.Tensor, "shape", _as_ints, lambda call, *args: call.unchanged())
    for name in ("size", "numel", "nelement"):
        patches.wrap_method(torch.Tensor, name, _as_ints)


def _as_ints(call: Call, tensor: Tensor, *args: object, **kwargs: object) -> object:
    def as_int(size: object) -> object:
        if not sizes.is_size(size):
            return size
        entry = lifting.of_size(size)
        return number.make_number(ledger.Entry(entry.plain, entry.tensor))

    read = call.unchanged()
    return torch.Size(list(map(as_int, read))) if isinstance(read, torch.Size) else as_int(read)


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        if not isinstance(x.size(0), int):
            raise TypeError("a size is no int")
        return x.reshape(x.size(0), -1)

    probing.expect_trace_follows(model, (torch.randn(2, 3, 2),), (torch.randn(4, 3, 2),))
