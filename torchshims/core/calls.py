"""What a wrapper is handed: the call that it stands in for."""

from __future__ import annotations

import contextlib
from typing import Callable, Iterator

from torchshims.core.aliases import Function, Passed

_PENDING = object()


class Refusal(NotImplementedError):
    """A repair's verdict on code that it cannot translate. Unlike its other errors, this reaches the user."""


class Call:
    """One call of a wrapped function. `stock` is that function, for use with other arguments."""

    def __init__(self, stock: Function, args: tuple[Passed, ...], kwargs: dict[str, Passed]) -> None:
        self.stock, self.args, self.kwargs = stock, args, kwargs
        self._result: Passed = _PENDING
        self._error: Exception | None = None

    def unchanged(self) -> Passed:
        """Stock's result for this very call, which is made once at most."""
        if self._result is _PENDING:
            try:
                self._result = self.stock(*self.args, **self.kwargs)
            except Exception as error:
                self._error = error
                raise
        return self._result

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """For torch's own checks of the arguments: an error in this block is the user's."""
        try:
            yield
        except Exception as error:
            self._error = error
            raise

    def __enter__(self) -> Call:
        return self

    def __exit__(self, *error: object) -> None:
        # The error's traceback holds this call. Before torch 1.12, the collector can free a tensor
        # in such a cycle while a graph still uses it.
        self._error = None

    def gave(self, result: object) -> bool:
        """Whether this is stock's result."""
        return result is self._result

    def is_users(self, error: Exception) -> bool:
        """Whether this error is meant to reach the caller."""
        return error is self._error or isinstance(error, Refusal)


Wrapper = Function  # takes the Call, and then its arguments
Handler = Callable[[Call], object]
