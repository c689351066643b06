"""Lets a shim answer torch's refusal of a capture by calling torch again, with other arguments.

An attempt of a run cannot do that, since torch has read the arguments before the run begins.
"""

from __future__ import annotations

import enum
import inspect
from contextvars import ContextVar
from typing import Callable, Optional

from torchshims.core import journal
from torchshims.core.aliases import Function, Passed
from torchshims.core.patches import Patches


class Kind(enum.Enum):
    TRACE = "jit.trace or jit.trace_module"
    ONNX = "torch.onnx.export"
    EXPORT = "torch.export.export"


class Restart(BaseException):
    """Leaves torch from inside a run, which puts the model back. It is no Exception, so that nothing else takes it."""

    def __init__(self, reason: str, detail: Passed = None) -> None:
        super().__init__(reason)
        self.reason, self.detail = reason, detail


class Started:
    """A `with` block around the user's call of torch. Where it holds an error back, `again` gives the result."""

    def __init__(
        self, kind: Kind, hook: Function, stock: Function, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> None:
        self.kind, self.hook, self._stock, self._args, self._kwargs = kind, hook, stock, args, kwargs
        self.outer = _innermost.get()
        self.again: Callable[[], Passed]

    def __enter__(self) -> Started:
        self._token = _innermost.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        _innermost.reset(self._token)
        if not isinstance(error, (Exception, Restart)):
            return False
        for load in loaders[:]:  # torch may have refused before any capture has begun.
            load()
        for shim, of_kind, answer in sorted(_answers, key=lambda each: each[0].rank):
            try:
                again = answer(self, error) if of_kind is self.kind else None
            except Exception as slip:
                shim.report(slip)
                continue
            if again:
                journal.note(shim.name)
                self.again = again
                return True
        return False

    def arguments(self) -> dict[str, Passed]:
        """By the names of the parameters of torch's function. `hook` takes them as keywords."""
        return {**dict(zip(inspect.signature(self._stock).parameters, self._args)), **self._kwargs}

    def model(self) -> Passed:
        return self.arguments().get(self._models_name())

    def repeat(self, model: object = None) -> Passed:
        """The same call once more, or that with another model."""
        return self.hook(**{**self.arguments(), self._models_name(): self.model() if model is None else model})

    def _models_name(self) -> str:
        return next(iter(inspect.signature(self._stock).parameters))


Answer = Callable[[Started, BaseException], Optional[Callable[[], object]]]

loaders: list[Callable[[], None]] = []
_answers: list[tuple[Patches, Kind, Answer]] = []
_innermost: ContextVar[Started | None] = ContextVar("started", default=None)


def answer(shim: Patches, kind: Kind, function: Answer) -> None:
    """Show `function` each error of such a call. It returns what to call in its place, or None."""
    shim.join(_answers, (shim, kind, function))


def hook(kind: Kind, patches: Patches, stock: Function) -> Function:
    """For `Patches.replace`, where a function of torch's needs nothing else."""

    def capture(*args: object, **kwargs: object) -> object:
        if not patches.live:
            return stock(*args, **kwargs)
        with Started(kind, capture, stock, args, kwargs) as started:
            return stock(*args, **kwargs)
        return started.again()

    return capture


def innermost(*kinds: Kind) -> Started | None:
    """None if it is of another kind, or if the user has gone past the hooks, as by a private function of torch's."""
    started = _innermost.get()
    return started if started and started.kind in kinds else None
