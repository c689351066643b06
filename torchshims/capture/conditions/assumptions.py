"""At each exit of the user's, records the ops that test what Python has learnt there.

They are dead nodes, which torch removes, unless the exit turns out to be unfollowed and somebody uses them.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
from typing import Callable, Iterator, NamedTuple

import torch

from torchshims.capture import exits, printing, tracing
from torchshims.capture.conditions import statements
from torchshims.capture.conditions.statements import Statement, Untestable
from torchshims.capture.exits import Exit, Way
from torchshims.core import frames
from torchshims.core.aliases import Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


class Assumption(NamedTuple):
    exit: Exit
    words: str
    tests: list[tuple[Value, bool]]
    obstacle: str | None  # why it cannot be tested. The one test is then on the value that left.
    has_own_rule: bool  # whether it is in an autograd Function that translates itself


class _Recorded:
    def __init__(self) -> None:
        self.assumptions: list[Assumption] = []
        self.is_busy = False


_watchers: list[Patches] = []


def watch(watcher: Patches) -> None:
    """Have assumptions recorded until `watcher` is undone."""
    first = Patches(watcher.name)  # ahead of every shim, as one that follows a value now may let it go later
    watcher.on_undo(first.undo)
    watcher.join(_watchers, watcher)
    watcher.join(exits.TRACED.on_assignment, _assigned)
    tracing.during(first, _swap)
    for way in Way:
        exits.TRACED.take(first, way, _take)


def _swap(patches: Patches) -> None:
    patches.wrap_op(torch, "numel", _numel)
    for name in ("numel", "nelement"):
        patches.wrap_method(torch.Tensor, name, _numel)


def _numel(call: Call, input: Tensor) -> object:
    """That is an exit only on older releases, and only if no shim follows it."""
    if type(call.unchanged()) is int and input.dim() and tracing.is_activation(input):
        record(Exit(Way.LEN, tracing.value_of(input)), input, lambda: statements.elements(input, call.unchanged()))
    return call.unchanged()


def recorded() -> list[Assumption]:
    return tracing.run().state(_Recorded).assumptions


def has(exit: Exit) -> bool:
    return any(assumption.exit is exit for assumption in recorded()[-1:])


def record(exit: Exit, subject: Tensor, state: Callable[[], Statement]) -> None:
    now = tracing.run().state(_Recorded)
    is_wanted = any(watcher.name not in tracing.run().plan.without for watcher in _watchers)
    # torch's own exits are checks of its arguments.
    if not is_wanted or now.is_busy or not frames.is_users(exit.file) or printing.is_printing():
        return
    now.is_busy, obstacle, value = True, None, tracing.value_of(subject)
    try:
        with _tracer_on():
            words, truths = state()
            tests = [(copy(each), side) for each, side in truths]
    except Exception as error:
        tracing.TRACER.recover()
        obstacle = str(error) if isinstance(error, Untestable) else "torch cannot compare such a tensor"
        words, tests = "", [(value, True)]
    finally:
        now.is_busy = False
    if tests:
        now.assumptions.append(Assumption(exit, words, tests, obstacle, tracing.for_onnx() and _is_in_own_rule()))


def copy(test: Tensor) -> Value:
    """ONNX's checks come at the end, when the tensor may have been written to. For a trace, a node marks the place."""
    return tracing.value_of(test.bool().long() if tracing.for_onnx() else test.detach())


@contextlib.contextmanager
def _tracer_on() -> Iterator[None]:
    """A constructor such as `torch.LongTensor([n])` reads its numbers with the tracer switched off."""
    is_off = getattr(torch._C, "_dispatch_tls_is_dispatch_key_excluded", None)
    if is_off and is_off("Tracer"):
        torch._C._dispatch_tls_set_dispatch_key_excluded("Tracer", False)
        try:
            yield
        finally:
            torch._C._dispatch_tls_set_dispatch_key_excluded("Tracer", True)
    elif not is_off and tracing.value_of(torch._C._VariableFunctions.empty(0)).node().kind() == "prim::Constant":
        raise Untestable("torch's constructor reads the number unrecorded, which torch.tensor does not")
    else:
        yield


def _is_in_own_rule() -> bool:
    """The first argument of a Function's `forward` is its context."""
    callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == "forward")
    contexts = (frame.f_locals.get(frame.f_code.co_varnames[0]) for frame in callers if frame.f_code.co_argcount)
    return any(hasattr(getattr(type(context), "_forward_cls", None), "symbolic") for context in contexts)


def taken_unseen(tensor: Tensor) -> None:
    """For a tensor that torch's parser is about to read as a plain number, by no way that can be wrapped."""
    if tracing.is_activation(tensor):
        exit = Exit(Way.INDEX, tracing.value_of(tensor), past_torch=True)
        exits.TRACED.record(exit)
        record(exit, tensor, lambda: statements.value(tensor))


def _assigned(tensor: Tensor) -> None:
    def state() -> Statement:
        raise Untestable("the graph does not record an assignment to .data")

    if tracing.is_activation(tensor):
        record(Exit(Way.DATA, tracing.value_of(tensor)), tensor, state)


def _take(call: Call, tensor: Tensor, exit: Exit) -> None:
    state = statements.BY_WAY.get(exit.way, statements.value)
    record(exit, tensor, functools.partial(state, *call.args, **call.kwargs))
