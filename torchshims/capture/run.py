"""One capture of one model, with what the shims know about it."""

from __future__ import annotations

import threading
from typing import Callable, Collection, NoReturn, TypeVar

from torchshims.core.calls import Refusal

Kind = TypeVar("Kind")
Result = TypeVar("Result")


class Run:
    """A run has one attempt, or more if a shim asks. Each attempt runs the model from its start."""

    def __init__(self, optional: Collection[str] = ()) -> None:
        """An attempt that fails after one of the `optional` shims has acted is made again without it."""
        self._optional = optional
        self.thread = threading.get_ident()
        self.acted: set[str] = set()  # the shims that changed something in this attempt
        self.left_out: set[str] = set()
        self._lessons: dict[type, object] = {}
        self._state: dict[type, object] = {}
        self._fallbacks: list[Callable[[], bool]] = []
        self._again = False

    def state(self, kind: type[Kind]) -> Kind:
        """This attempt's one instance of a class."""
        return _instance(self._state, kind)

    def lessons(self, kind: type[Kind]) -> Kind:
        """Like `state`, but kept for later attempts."""
        return _instance(self._lessons, kind)

    def again(self) -> NoReturn:
        """Drop this attempt and make another, which must differ by a lesson."""
        self._again = True
        raise Refusal("torchshims starts this capture again")

    def on_failure(self, fall_back: Callable[[], bool]) -> None:
        """If this attempt fails, call `fall_back`. If it has changed the run, and says so, make another."""
        if fall_back not in self._fallbacks:
            self._fallbacks.append(fall_back)

    def attempts(self, capture: Callable[[], Result], rewind: Callable[[], None] = lambda: None) -> Result:
        """`rewind` undoes what an attempt did to the model."""
        while True:
            self._state, self._fallbacks, self._again, self.acted = {}, [], False, set()
            try:
                result = capture()
                if not self._again:  # the model may have caught it
                    return result
            except Exception:
                if not self._again and not any(fall_back() for fall_back in (*self._fallbacks, self._drop)):
                    raise
            rewind()

    def _drop(self) -> bool:
        suspects = self.acted.intersection(self._optional) - self.left_out
        self.left_out |= suspects
        return bool(suspects)


def _instance(instances: dict[type, object], kind: type[Kind]) -> Kind:
    if kind not in instances:
        instances[kind] = kind()
    return instances[kind]  # type: ignore[return-value]
