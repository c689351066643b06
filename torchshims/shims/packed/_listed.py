"""The list that `.tolist()` gives for a vector in a trace."""

from __future__ import annotations

from torchshims.capture import exits, harmless, tracing
from torchshims.core import frames
from torchshims.core.aliases import Function, Passed

_WRITES = "__setitem__ __delitem__ __iadd__ __imul__ append clear extend insert pop remove reverse sort".split()
_READS = "iter len contains reversed add mul rmul eq ne lt le gt ge repr".split()


class Lengths(list):  # type: ignore[type-arg]
    """It forgets its tensor when written to, even with equal values, and tells when Python reads it."""

    def __reduce__(self) -> tuple[object, ...]:
        return list, (list(self),)

    def __radd__(self, other: Passed) -> Passed:
        return other + list(self)

    def __getitem__(self, index: Passed) -> Passed:
        """`lengths[0]` is as good as `.item()`, where a shim follows that."""
        item, run = super().__getitem__(index), tracing.TRACER.current()
        origin = exits.origins.tensor_of(run, self) if run and type(index) is int else None
        if origin is None or not tracing.TRACER.includes("pack-lengths") or not frames.is_users_call():
            _note_read(self)
            return item
        exits.origins.serve(tracing.run(), self)
        return origin[index].item()


def _note_read(listed: Lengths) -> None:
    if tracing.TRACER.includes("pack-lengths") and harmless.use(tracing.run()) is harmless.Use.DECISION:
        exits.origins.note_read(tracing.run(), listed)


def _method(name: str) -> Function:
    def method(self: Lengths, *args: object, **kwargs: object) -> Passed:
        if name != "clear" and not (
            name == "__setitem__" and repr(args[0]) == repr(slice(None))
        ):  # These keep nothing of it.
            _note_read(self)
        elif tracing.TRACER.current():
            exits.origins.note_replaced(tracing.run(), self)
        if name in _WRITES:
            exits.origins.forget(tracing.TRACER.current(), self)
        return getattr(list, name)(self, *args, **kwargs)

    return method


for _name in (*_WRITES, *(f"__{name}__" for name in _READS), "copy", "count", "index"):
    setattr(Lengths, _name, _method(_name))
