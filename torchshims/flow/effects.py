"""Watches a side for calls whose effect cannot be joined or taken back, as by a profiler.

Python's own objects are `state`'s matter. All else is done by a function in C, and of those we allow a short list.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import re
import sys
from types import CodeType, FrameType, GeneratorType, MappingProxyType, ModuleType
from typing import Callable, Iterator

import torch

from torchshims.capture import handlers, trees
from torchshims.capture.snapshot import names
from torchshims.capture.snapshot.holders import ATOMS
from torchshims.core import frames
from torchshims.core.aliases import Function, Passed
from torchshims.flow.backend import Refused

_PURE_HOMES = {*"torch numpy math cmath builtins itertools _operator _functools _collections".split()}
_PURE_HOMES |= {*"_abc _bisect _heapq _sre _warnings _weakref".split()}
_PURE_OWNERS = (
    torch.Tensor,
    str,
    bytes,
    int,
    float,
    tuple,
    list,
    dict,
    set,
    frozenset,
    collections.deque,
    slice,
    range,
)
_PURE_TYPES = (type, GeneratorType, MappingProxyType, type(re.compile("")), type(re.match("", "")))
_PURE_OF_SYS = ("_getframe", "exc_info", "intern")
_IMPURE = re.compile(r"(print|input|open|exec|eval|breakpoint|globals|retain_grad|tofile|dump|_?set_\w+|_cuda_\w+)$")
_IMPURE_IN_TORCH = re.compile(
    r"torch\.((jit\._)?serialization|distributed|hub|random|backends|multiprocessing|set_|_tensor\.register)|.*\.backward$"
)
_PRINTERS = ("logging", "warnings", "pprint")
# On an accelerator, a wrong index is no error that could be caught. It ends the process's use of the device.
_INDEXING = re.compile(
    "embedding|gather|index|scatter|take|put|nll_loss|cross_entropy|one_hot|multinomial|bernoulli|bincount"
)


class Watch:
    """`notice` hears of each such call before it is made, and may raise. It is told whether the call only prints."""

    def __init__(
        self,
        notice: Callable[[str, bool], None],
        note_call: Callable[[FrameType], None],
        note_result: Callable[[FrameType, object], None],
    ) -> None:
        self._note_call, self._note_result = note_call, note_result  # for the functions of the user's
        self._notice, self._before, self._is_on = notice, None, False
        self._import: FrameType | None = None

    def switch(self, is_on: bool) -> None:
        """Python drops a profiler that has raised, so this may be called to no end."""
        if is_on and not self._is_on:
            self._before = sys.getprofile()  # type: ignore[assignment]
        if is_on or self._is_on:
            sys.setprofile(self._event if is_on else self._before if callable(self._before) else None)
            if not is_on and hasattr(self._before, "enable"):  # That is cProfile.
                self._before.enable()  # type: ignore[attr-defined]
        self._is_on, self._import = is_on, None

    def _event(self, frame: FrameType, event: str, function: Passed) -> None:
        code = frame.f_code
        if self._import:
            self._import = None if frame is self._import and event == "return" else self._import
        elif event == "c_call":
            if not _is_trusted(code.co_filename) and not _is_pure(function):
                is_print = function is print or any(
                    getattr(function, "__self__", 0) is each for each in (sys.stdout, sys.stderr)
                )
                self._by_user(frame, f"it calls {function.__name__}", is_print)
        elif event != "call":
            if event == "return" and function is not None and not _is_trusted(code.co_filename):
                self._note_result(frame, function)
        elif frames.is_users(code.co_filename):
            self._note_call(frame)
            has_data = _catches(code, code.co_filename) and not ATOMS.issuperset(map(type, frame.f_locals.values()))
            if has_data and names.uses_torch(frame.f_globals):
                self._notice(f"{code.co_name} may catch an error that only the example would raise there", True)
        elif code.co_name == "_find_and_load":
            self._by_user(frame, "it imports a module", True)
            self._import = frame
        elif frame.f_back and frames.is_users(frame.f_back.f_code.co_filename):
            if _IMPURE_IN_TORCH.match(f"{frame.f_globals.get('__name__')}.{code.co_name}"):
                self._notice(f"it calls {code.co_name}", False)

    def _by_user(self, frame: FrameType | None, effect: str, is_harmless: bool) -> None:
        while frame and not _is_trusted(frame.f_code.co_filename):
            if frames.is_users(frame.f_code.co_filename):
                return self._notice(effect, is_harmless)
            is_harmless |= str(frame.f_globals.get("__name__")).partition(".")[0] in _PRINTERS
            frame = frame.f_back


@functools.lru_cache(maxsize=4096)
def _is_trusted(file: str) -> bool:
    return file.startswith(frames.PACKAGE) or frames.is_torchs(file)


@functools.lru_cache(maxsize=4096)
def _catches(code: CodeType, file: str) -> bool:
    return handlers.has_handler(code)


def _is_pure(function: Function) -> bool:
    owner, name = getattr(function, "__self__", None), function.__name__
    if issubclass(type(owner), _PURE_OWNERS + _PURE_TYPES):
        return True
    is_function = owner is None or isinstance(owner, ModuleType) or function.__module__
    home = str(function.__module__ or getattr(owner, "__name__", "torch") if is_function else type(owner).__module__)
    if home == "sys":
        return name in _PURE_OF_SYS
    is_known = home.partition(".")[0] in _PURE_HOMES and (is_function or home != "builtins")
    return bool(is_known) and not _IMPURE.match(name)


@contextlib.contextmanager
def indices_checked() -> Iterator[None]:
    """Tries each op that takes indices on the CPU first."""
    try:
        from torch.utils._python_dispatch import TorchDispatchMode

        TorchDispatchMode.__enter__  # noqa: B018
    except (ImportError, AttributeError):
        raise Refused("this torch cannot try a side safely on an accelerator") from None

    def on_cpu(part: Passed) -> object:
        return part.to("cpu", copy=True) if isinstance(part, torch.Tensor) else part

    class Checked(TorchDispatchMode):
        def __torch_dispatch__(self, op: Function, types: object, args: Passed = (), kwargs: Passed = None) -> object:
            if _INDEXING.search(str(op)):
                op(*trees.replace(args, on_cpu), **trees.replace(kwargs or {}, on_cpu))
            return op(*args, **(kwargs or {}))

    with Checked():
        yield
