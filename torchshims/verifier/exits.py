"""Finds the lines of the user's code where a value leaves the graph while it is captured."""

from __future__ import annotations

import contextlib
import functools
import linecache
from typing import Any, Callable, Iterator

import torch

from torchshims.capture import graphs, tracing
from torchshims.core import frames
from torchshims.core.patches import Patches, on_this_thread
from torchshims.verifier.report import Line

_LOOP = "use an op on the whole axis, or put the loop in a torch.jit.script function"
_NUMBER = "keep it a tensor, as in n.max() for int(n.max())"
_NUMPY = ("a tensor went to numpy", "use torch ops instead")

# For each way out of a tensor: what happened, and the usual rewrite.
EXITS = {
    "__len__": ("len() gives a constant", "write x.size(0) for len(x)"),
    "__int__": ("int() gives a constant", _NUMBER),
    "item": (".item() gives a constant", _NUMBER),
    "__float__": (
        "float() and math.* give constants",
        "use tensor arithmetic, as in (n + k - 1) // k for math.ceil(n / k)",
    ),
    "__index__": ("a Python int was needed, as for range()", _LOOP),
    "__iter__": ("a Python loop is unrolled", _LOOP),
    "unbind": ("the number of pieces is fixed", _LOOP),
    "__bool__": ("a branch keeps the example's side", "use torch.where, or put it in a torch.jit.script function"),
    "tolist": (".tolist() gives constants", "pass the tensor on, and compute with torch ops"),
    "numpy": _NUMPY,
    "__array__": _NUMPY,
}
_DATA = (".data is a constant", "write x.detach() for x.data")


def _place() -> str:
    """The user's current line as the tracer spells it. Some releases get the number wrong on Python 3.10."""
    return next(filter(frames.is_users, graphs.source_stack(tracing.value_of(torch.empty(0)).node())), "")


class Exits:
    def __init__(self) -> None:
        self._found: list[tuple[Line, Any]] = []

    def lines(self) -> list[Line]:
        first: dict[tuple[str, int], Line] = {}
        for line, _ in self._found:
            first.setdefault((line.file, line.line), line)
        return list(first.values())

    def _note(self, cause: tuple[str, str], index: tuple[str, Any] | None = None) -> None:
        frame = frames.caller()
        while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "numpy":
            frame = frame.f_back
        # torch's own conversions are checks of its arguments, and nothing that a user can rewrite.
        file, number = frame.f_code.co_filename, frame.f_lineno
        if frames.is_users(file):
            self._found.append((Line(file, number, linecache.getline(file, number).strip(), *cause), index))

    @contextlib.contextmanager
    def while_tracing(self) -> Iterator[None]:
        """torch's warnings will not do: some ways out have none, and they depend on the user's filters."""

        def leave(name: str, stock: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if tracing.is_activation(tensor):
                self._note(EXITS[name], (_place(), tracing.value_of(tensor)) if name == "__index__" else None)
            return stock(tensor, *args, **kwargs)

        def data(stock: Callable[..., Any], tensor: Any) -> Any:
            result = stock(tensor)
            if tracing.is_activation(tensor) and not tracing.is_activation(result):
                self._note(_DATA)
            return result

        def swap(patches: Patches) -> None:
            for name in EXITS:
                patches.wrap(torch.Tensor, name, functools.partial(leave, name))
            patches.wrap_property(torch.Tensor, "data", data)

        watch = Patches()
        try:
            tracing.during(watch, swap)
            tracing.after(watch, self._drop_followed)
            yield
        finally:
            watch.undo()

    def _drop_followed(self, graph: Any) -> None:
        """torch calls `__index__` for `x.view(n)` too, but then an op on that line takes the value."""

        def is_taken(place: str, value: Any, depth: int = 3) -> bool:
            for use in value.uses() if depth else []:
                if graphs.source_stack(use.user)[0] == place:
                    return True
                is_plumbing = use.user.kind() in ("aten::Int", "aten::ScalarImplicit", "prim::ListConstruct")
                if is_plumbing and is_taken(place, use.user.output(), depth - 1):
                    return True
            return False

        self._found = [(line, None) for line, index in self._found if index is None or not is_taken(*index)]

    @contextlib.contextmanager
    def while_exporting(self) -> Iterator[None]:
        """Export refuses most ways out. These it takes, by fixing the size."""

        def leave(name: str, stock: Callable[..., Any], subject: Any) -> Any:
            if name != "__len__" or (subject.dim() and isinstance(subject.shape[0], torch.SymInt)):
                self._note(EXITS[name])
            return stock(subject)

        with on_this_thread() as watch:
            for owner, name in (torch.Tensor, "__len__"), (torch.SymInt, "__int__"), (torch.SymInt, "__index__"):
                watch.wrap(owner, name, functools.partial(leave, name))
            yield
