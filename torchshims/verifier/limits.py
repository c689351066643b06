"""Stops a call that takes too long or too much memory. It uses no signal, as the host may have its own alarm."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import re
import sys
import threading
import time
from typing import Callable, Iterator, TypeVar

import torch

Result = TypeVar("Result")

LEAST_SECONDS = 3.0
LEAST_BYTES = 2 * 2**30
_SLACK = 2**25
_GLANCE = 0.02  # seconds between two looks at the call
_NO_MEMORY = re.compile(r"can't allocate memory|not enough memory|bad_alloc|out of memory|Unable to allocate")
_RESIDENT, _DATA = 1, 5  # columns of /proc/self/statm


class Exceeded(Exception):
    """Says which limit, and how to raise it."""


class _Stop(BaseException):
    """No Exception, so that the model's own handlers let it pass."""


class Limits:
    """A limit that the user has not set comes from what the example takes."""

    def __init__(self, seconds: float | None, memory: float | None) -> None:
        self._chosen = seconds, memory
        self.seconds = self.memory = float("inf")
        self._resident = _bytes(_RESIDENT)

    def measure(self, call: Callable[[], Result]) -> Result:
        watch = _Watch(self)
        result = watch.over(call)
        self.seconds = self._chosen[0] or LEAST_SECONDS + 20 * (time.monotonic() - watch.start)
        self.memory = self._chosen[1] or max(LEAST_BYTES, 4 * watch.growth)
        return result

    def run(self, call: Callable[[], Result]) -> Result:
        if _bytes(_RESIDENT) > self._resident + _SLACK:  # glibc keeps freed tensors, and seldom reuses their room
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
            self._resident = _bytes(_RESIDENT)
        try:
            return _Watch(self).over(call, _capped(self.memory))
        except Exception as error:
            if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
                raise self.too_large() from None
            raise

    def too_large(self) -> Exceeded:
        return Exceeded(f"it needs more than {self.memory / 2**20:.0f} MB of memory (see memory=)")

    def too_slow(self) -> Exceeded:
        return Exceeded(f"it takes more than {self.seconds:.3g} s (see timeout=)")


class _Watch:
    """A thread that raises `_Stop` in the caller's, which happens when that next runs Python code."""

    def __init__(self, limits: Limits) -> None:
        self.start, self.growth = time.monotonic(), 0
        self._limits, self._caller, self._before = limits, threading.get_ident(), _bytes(_RESIDENT)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="torchshims verify", daemon=True)
        self._reason: Exceeded | None = None

    def over(self, call: Callable[[], Result], *contexts: contextlib.AbstractContextManager[None]) -> Result:
        with contextlib.ExitStack() as stack, contextlib.suppress(_Stop):
            try:
                self._thread.start()
                for context in contexts:
                    stack.enter_context(context)
                result = call()
            finally:
                self._done.set()
                self._thread.join()
        self._done.set()  # again, as `_Stop` may have come just then
        if self._reason:
            raise self._reason
        return result

    def _watch(self) -> None:
        while not self._done.wait(0.5 if self._reason else _GLANCE):  # the model may have caught the first
            self.growth = max(self.growth, _bytes(_RESIDENT) - self._before)
            if self.growth > self._limits.memory:
                self._reason = self._limits.too_large()
            elif time.monotonic() - self.start > self._limits.seconds:
                self._reason = self._limits.too_slow()
            if self._reason and not self._done.is_set():
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._caller), ctypes.py_object(_Stop))


def _bytes(column: int) -> int:
    """0 where the system does not tell."""
    try:
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[column]) * mmap.PAGESIZE
    except OSError:
        return 0


@contextlib.contextmanager
def _capped(memory: float) -> Iterator[None]:
    """One op can fill the machine before any thread steps in, so the system is asked to refuse it.

    That holds for the whole process, and so is done only where nothing else is at work in it.
    """
    others = [each for each in threading.enumerate() if not each.daemon and each is not threading.current_thread()]
    used = _bytes(_DATA)
    if sys.platform != "linux" or others or not used or memory > 2**60 or getattr(torch.cuda, "_initialized", False):
        yield
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    cap = used + int(max(memory, 2**29))  # with less, a library that starts its threads may abort
    try:
        if soft == resource.RLIM_INFINITY or cap < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (cap, hard))
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
