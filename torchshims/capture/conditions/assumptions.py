"""At each exit of the user's, records the ops that test what Python has learnt there.

They are dead nodes, which torch removes, unless the exit turns out to be unfollowed and somebody uses them.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import traceback
from typing import Callable, Iterable, Iterator, NamedTuple

import torch

from torchshims.capture import exits, harmless, sizes, tracing, trees
from torchshims.capture.conditions import statements
from torchshims.capture.conditions.statements import Statement, Untestable
from torchshims.capture.exits import Exit, Way
from torchshims.capture.harmless import Use, whole
from torchshims.core import frames, places
from torchshims.core.aliases import Graph, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.places import Place
from torchshims.core.shim import torch_is_before

_NUMBERS = (Way.INDEX, Way.INT, Way.FLOAT)
# The places in torch where the result depends on what Python reads, each as its file, function and way.
_DECIDING = re.compile(
    r"container\.py:|_?tensor\.py:split:|adaptive\.py:|"
    r"functional\.py:(_?fractional_max_pool\w+:INT|embedding_bag:LEN|_pad_circular:BOOL)"
)
_OF_SIZES = {"prim::NumToTensor", *sizes.KINDS}
_TRUTHS = (Way.BOOL, Way.IS_NONZERO)


class Assumption(NamedTuple):
    exit: Exit
    words: str
    tests: list[tuple[Value, bool]]
    obstacle: str | None = None  # why it cannot be tested. The one test is then on the value that left.
    has_own_rule: bool = False  # whether it is in an autograd Function that translates itself
    is_check: bool = False  # whether eager raises where it does not hold


class _Recorded:
    def __init__(self) -> None:
        self.assumptions: list[Assumption] = []
        self.is_busy = False
        self.last: Exit | None = None  # Several watchers are offered each.
        self.check: whole.Check | None = None  # the last that was evaluated as a whole
        self.postponed: list[tuple[Exit, int]] = []  # sizes whose test is recorded at the end, if need be


_watchers: list[Patches] = []
deciders: list[Callable[[Assumption], bool]] = []  # Each may have the model take the other side, by saying so.


def watch(watcher: Patches, ways: Iterable[Way] = Way) -> Patches:
    """Have assumptions recorded until `watcher` is undone. Returns the group that does so."""
    first = Patches(watcher.name)  # ahead of every shim, as one that follows a value now may let it go later
    watcher.on_undo(first.undo)
    watcher.join(_watchers, watcher)
    for way in ways:
        exits.TRACED.take(first, way, _take)
    if ways is Way:
        watcher.join(exits.TRACED.on_assignment, _assigned)
        tracing.during(first, _swap)
        tracing.after(first, _record_postponed)
    return first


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


def is_turned(exit: Exit) -> bool:
    """For a truth that is leaving right now: whether the model is to get the opposite of the example's."""
    last = recorded()[-1] if deciders and has(exit) else None
    is_decision = last and len(last.tests) == 1 and not last.is_check and not last.obstacle
    return bool(is_decision) and any(decide(last) for decide in deciders[:])  # type: ignore[arg-type]


def is_busy() -> bool:
    """Whether the ops that are being recorded are those of a test."""
    return tracing.run().state(_Recorded).is_busy


def matters() -> bool:
    """Whether the result may depend on the value that Python is taking right now."""
    return not is_busy() and harmless.use(tracing.run()) is Use.DECISION


def is_wanted() -> bool:
    run = tracing.run()
    return any(watcher.name not in run.plan.without for watcher in _watchers) and not is_busy()


def record(exit: Exit, subject: Tensor, state: Callable[[], Statement]) -> None:
    """For an exit that is happening right now."""
    if not is_wanted() or not _may_decide(exit):
        return
    with _unwatched():
        use = harmless.use(tracing.run(), is_truth=exit.way in _TRUTHS)
    if use is Use.PART_OF_CHECK:
        _record_whole(tracing.value_of(subject))
    elif use is not Use.NONE:
        frame = None if frames.is_users(exit.file) else places.users_frame()
        exit.cause = (frame.f_code.co_filename, frame.f_lineno) if frame else exit.cause
        add(exit, tracing.value_of(subject), state, use is Use.CHECK)


@contextlib.contextmanager
def _unwatched() -> Iterator[None]:
    """Around much work that runs none of the user's code, which a profiler of ours would only slow down."""
    profiler = sys.getprofile()
    is_own = getattr(getattr(profiler, "__code__", None), "co_filename", "").startswith(frames.PACKAGE)
    if is_own:
        sys.setprofile(None)
    try:
        yield
    finally:
        if is_own:
            sys.setprofile(profiler)


def _may_decide(exit: Exit) -> bool:
    """Nearly all of torch's own exits check arguments, or choose between ways that give the same."""
    name = f"{os.path.basename(exit.file)}:{exit.code.co_name}:{exit.way.name}"
    return frames.is_users(exit.file) or bool(_DECIDING.match(name))


def add(exit: Exit, value: Value, state: Callable[[], Statement], is_check: bool = False) -> None:
    now, obstacle = tracing.run().state(_Recorded), None
    now.is_busy = True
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
        has_own_rule = tracing.for_onnx() and _is_in_own_rule()
        now.assumptions.append(Assumption(exit, words, tests, obstacle, has_own_rule, is_check))


def refuse(place: Place, reason: str) -> None:
    """For what is wrong whatever the input."""
    recorded().append(Assumption(Exit.at(place, Way.DATA, None), "", [], reason))


def _record_whole(value: Value) -> None:
    now, check = tracing.run().state(_Recorded), whole.Check()

    def state() -> Statement:
        failure = check.failure(_evaluate)
        tracing.TRACER.recover()
        return statements.PASSES, [] if type(failure) is bool else [(failure, False)]

    if not check.repeats(now.check):
        now.check = check
        add(Exit(Way.BOOL, value, past_torch=True), value, state, is_check=True)


def _evaluate(function: Callable[[], object]) -> object:
    """With tensors for followed numbers, so that a comparison of them stays in the graph."""
    known, count = exits.TRACED.recorded(tracing.run()), len(exits.TRACED.recorded(tracing.run()))
    try:
        result = function()
    finally:
        tracing.TRACER.recover()
        new, known[count:] = known[count:], []
    if not all(exit.followed for exit in new):
        raise Untestable("a value has left the graph")
    return trees.replace(result, lambda each: each.entry.scalar() if type(each).__name__ == "Number" else each)


def copy(test: Tensor) -> Value:
    """Some checks come at the end, when the tensor may have been written to. For the others, a node marks the place."""
    if tracing.for_onnx():
        return tracing.value_of((test if test.dtype == torch.bool else test.bool()).long())
    return tracing.value_of((test != 0).long() if torch_is_before("1.8") else test.detach())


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
    elif _is_unrecorded():
        raise Untestable("torch's constructor reads the number unrecorded, which torch.tensor does not")
    else:
        yield


def _is_unrecorded() -> bool:
    """Before torch 1.13, the tracer cannot be switched on again there."""
    if hasattr(torch._C, "_dispatch_tls_is_dispatch_key_excluded"):
        return False
    return bool(tracing.value_of(torch._C._VariableFunctions.empty(0)).node().kind() == "prim::Constant")


def _is_in_own_rule() -> bool:
    return any(
        hasattr(frames.autograd_function(frame), "symbolic") for frame, _ in traceback.walk_stack(sys._getframe())
    )


def taken_unseen(tensor: Tensor) -> None:
    """For a tensor that torch's parser is about to read as a plain number, by no way that can be wrapped."""
    if tracing.is_activation(tensor):
        exit = Exit(Way.INDEX, tracing.value_of(tensor), past_torch=True)
        exits.TRACED.record(exit)
        record(exit, tensor, lambda: statements.value(tensor))


def _assigned(tensor: Tensor, data: Tensor) -> None:
    """A weight or a buffer keeps the example's data."""

    def state() -> Statement:
        raise Untestable("the graph does not record an assignment to .data")

    if tracing.is_activation(tensor):
        record(Exit(Way.DATA, tracing.value_of(tensor)), tensor, state)
    elif tracing.is_activation(data):
        record(Exit(Way.DATA, tracing.value_of(data)), data, lambda: statements.value(data))


def _take(call: Call, tensor: Tensor, exit: Exit) -> None:
    if tracing.run().state(_Recorded).last is exit:
        return
    tracing.run().state(_Recorded).last = exit
    # Most models have calls such as `x.view(n, -1)`, so these have to cost little.
    is_size = exit.way in _NUMBERS and not tensor.dim() and exit.value.node().kind() in _OF_SIZES and is_wanted()
    postponed = tracing.run().state(_Recorded).postponed
    if is_size and _is_unrecorded():  # There the tracer cannot even be paused.
        postponed.append((exit, tracing.read(tensor, functools.partial(torch.Tensor.item, tensor))))
    elif is_size and exit.way is Way.INDEX and _is_torchs_op(exit.callee):
        with _tracer_on(), tracing.paused():
            postponed.append((exit, tensor.item()))
    else:
        state = statements.BY_WAY.get(exit.way, statements.value)
        record(exit, tensor, functools.partial(state, *call.args, **call.kwargs))


@functools.lru_cache(maxsize=1024)
def _is_torchs_op(callee: str) -> bool:
    return callee[:1] == "." and callee[1:] in (*dir(torch.Tensor), *dir(torch._C._VariableFunctions))


def _record_postponed(graph: Graph) -> bool:
    for exit, plain in tracing.run().state(_Recorded).postponed:
        if not exit.followed and frames.is_users(exit.file):
            add(exit, exit.value, functools.partial(statements.value, tracing.tensor_for(exit.value, plain)))
    return False
