"""Maps a function over an axis by giving each argument that axis in front, and broadcasting."""

from __future__ import annotations

import functools
import os
from contextvars import ContextVar
from typing import NoReturn, Sequence

import torch

from torchshims.capture import trees
from torchshims.core import frames
from torchshims.core.aliases import Passed, Tensor

_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
_OPERATORS = [*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *"lt le gt ge eq ne neg pos abs invert".split()]
_BY_ELEMENT = {
    *_OPERATORS,
    *"div remainder floor_divide where minimum maximum clamp clamp_min clamp_max".split(),
    *(f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor", "not")),
    *"exp log sqrt rsqrt tanh sigmoid relu sin cos floor ceil round sign square".split(),
    *"to bool int long float double half clone detach".split(),
}
_ASK_FOR_THE_USER = ("_pytree.py", "_jit_internal.py", os.path.join("torch", "__init__.py"), "functional.py")
_depth = ContextVar("depth", default=0)


class Unsupported(BaseException):
    """The function does more than that. It is no Exception, so that the function cannot catch it."""


def refuse(*args: object) -> NoReturn:
    raise Unsupported


def is_active() -> bool:
    return bool(_depth.get())


class Mapped:
    """The first `depth` axes of the tensor are those of the vmaps around it, outermost first, and may have size 1."""

    def __init__(self, tensor: Tensor, depth: int) -> None:
        self.tensor, self.depth, self.ndim = tensor, depth, tensor.dim() - depth
        self.dtype, self.device = tensor.dtype, tensor.device

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """It is no tensor, so code that may be asking for one must not go on."""
        code = frames.responsible().f_code
        is_for_user = frames.is_users(code.co_filename) or code.co_filename.endswith(_ASK_FOR_THE_USER)
        if is_for_user and "isinstance" in code.co_names:
            raise Unsupported
        return Mapped

    @classmethod
    def __torch_function__(
        cls, function: Passed, types: object, args: Sequence[Passed] = (), kwargs: Passed = None
    ) -> Passed:
        return _call(function, *args, **(kwargs or {}))

    def __getattr__(self, name: str) -> Passed:
        if name in ("new_ones", "new_zeros", "new_full", "new_tensor"):
            return getattr(self.tensor, name)
        if name in _BY_ELEMENT:
            return functools.partial(_call, getattr(torch.Tensor, name), self)
        raise AttributeError(name) if name.startswith("_") else Unsupported()

    def dim(self) -> int:
        return int(self.ndim)

    # An operator in place would have to change every alias too.
    __bool__ = __int__ = __float__ = __index__ = __len__ = __iter__ = __getitem__ = __setitem__ = refuse
    __matmul__ = __rmatmul__ = refuse
    locals().update(dict.fromkeys(map("__i{}__".format, _ARITHMETIC), refuse))


def _operator(name: str, mapped: Mapped, *others: object) -> Mapped:
    return _by_element(getattr(torch.Tensor, f"__{name}__"), (mapped, *others), {})


for _name in _OPERATORS:
    setattr(
        Mapped,
        f"__{_name}__",
        functools.partialmethod(lambda self, name, *others: _operator(name, self, *others), _name),
    )


def _call(function: Passed, *args: Passed, **kwargs: object) -> Mapped:
    name = getattr(function, "__name__", "")
    if name == "__getitem__" and type(args[0]) is not Mapped:
        return _look_up(args[0], args[1] if type(args[1]) is tuple else (args[1],))
    name = name[2:-2] if name.startswith("__") else name
    if name not in _BY_ELEMENT or {"out", "inplace"} & {key for key in kwargs if kwargs[key] is not False}:
        raise Unsupported
    if (name == "where" and len(args) + len(kwargs) < 3) or (name == "to" and _operands((args[1:], kwargs))):
        raise Unsupported
    return _by_element(function, args, kwargs)


def _operands(arguments: object) -> list[Passed]:
    return [each for each in trees.leaves(arguments) if issubclass(type(each), (Mapped, torch.Tensor))]


def _aligned(mapped: Mapped, rank: int) -> Tensor:
    """With an axis for each vmap that is running, and `rank` others."""
    tensor = mapped.tensor
    for _ in range(_depth.get() + rank - tensor.dim()):
        tensor = tensor.unsqueeze(mapped.depth)
    return tensor


def _by_element(function: Passed, args: Sequence[object], kwargs: dict[str, object]) -> Mapped:
    operands = _operands((args, kwargs))
    rank = max(each.dim() for each in operands)

    def prepared(each: Passed) -> Passed:
        if not issubclass(type(each), (Mapped, torch.Tensor)):
            return each
        tensor = _aligned(each, rank) if type(each) is Mapped else each
        return tensor if each.dim() else _as_if_without_axes(tensor, operands)

    args, kwargs = trees.replace((args, kwargs), prepared)
    return Mapped(function(*args, **kwargs), _depth.get())


def _as_if_without_axes(tensor: Tensor, operands: list[Passed]) -> Tensor:
    """A tensor without axes has less say in the result's dtype, and here the mapped ones have got axes."""
    peers = [each for each in operands if _kind(each) == _kind(tensor)]
    dtype = functools.reduce(torch.promote_types, [each.dtype for each in [e for e in peers if e.dim()] or peers])
    return tensor if dtype == tensor.dtype else tensor.to(dtype)


def _kind(operand: Passed) -> tuple[bool, ...]:
    return operand.dtype == torch.bool, operand.dtype.is_floating_point, operand.dtype.is_complex


def _look_up(table: Tensor, indices: tuple[Passed, ...]) -> Mapped:
    if not all(type(each) is Mapped and not each.ndim and each.dtype in (torch.int32, torch.int64) for each in indices):
        raise Unsupported
    aligned = [_aligned(each, 0) for each in indices]
    return Mapped(torch.ops.aten.index.Tensor(table, aligned), _depth.get())


class Level:
    """One vmap, for a `with` block around its function."""

    def __init__(self, arguments: Sequence[Passed], axes: Sequence[int | None]) -> None:
        self._outer = _depth.get()
        self.arguments = [each if axis is None else self._mapped(each, axis) for each, axis in zip(arguments, axes)]
        self._first = next(each.tensor for each, axis in zip(self.arguments, axes) if axis is not None)

    def _mapped(self, value: Passed, axis: int) -> Mapped:
        value = value if type(value) is Mapped else Mapped(value, 0)
        tensor, place = _aligned(value, value.ndim), self._outer + axis % value.ndim
        return Mapped(tensor if place == self._outer else tensor.movedim(place, self._outer), self._outer + 1)

    def __enter__(self) -> Level:
        self._token = _depth.set(self._outer + 1)
        return self

    def __exit__(self, *error: object) -> None:
        _depth.reset(self._token)

    def unmapped(self, value: Passed, axis: int) -> Passed:
        if not _operands([value]):
            raise Unsupported
        value, outer = value if type(value) is Mapped else Mapped(value, 0), self._outer
        tensor = _aligned(value, value.ndim)
        tensor = tensor.expand(*[self._first.size(outer) if at == outer else -1 for at in range(tensor.dim())])
        place = outer + axis % (value.ndim + 1)
        tensor = tensor if place == outer else tensor.movedim(outer, place)
        return Mapped(tensor, outer) if outer else tensor
