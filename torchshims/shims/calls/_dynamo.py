"""Turns off a wrapper that Dynamo has put around a function, wherever the wrapper is bound."""

from __future__ import annotations

import functools
from types import CodeType, FunctionType

from torchshims.core.changes import Changes


def bypass(changes: Changes, wrapper: FunctionType) -> None:
    """Have one of Dynamo's wrappers only call the function that it holds as `fn`."""
    changes.on_undo(functools.partial(setattr, wrapper, "__code__", wrapper.__code__))
    wrapper.__code__ = _calling_fn(wrapper.__code__.co_freevars)


@functools.lru_cache(maxsize=None)
def _calling_fn(variables: tuple[str, ...]) -> CodeType:
    """A function can only be given code that has as many free variables as its own."""
    names = ", ".join(variables)
    outer = eval(
        compile(f"lambda {names}: lambda *args, **kwargs: ({names}) and fn(*args, **kwargs)", __file__, "eval")
    )
    return outer(*variables).__code__  # type: ignore[no-any-return]
