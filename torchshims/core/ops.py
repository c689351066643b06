"""The object that takes the place of one of torch's builtins, which torch keeps in tables by identity or hash."""

from __future__ import annotations

import operator

import wrapt

from torchshims.core.aliases import Function, Passed


class Op(wrapt.ObjectProxy):
    """A model may keep it, so it compares, hashes, copies and pickles as the original."""

    _self_routed: Function

    def __call__(*args: Passed, **kwargs: Passed) -> Passed:
        return args[0]._self_routed(*args[1:], **kwargs)

    def __copy__(self) -> Function:
        return self.__wrapped__  # type: ignore[no-any-return]

    def __deepcopy__(self, memo: object) -> Function:
        return self.__copy__()

    def __reduce_ex__(self, protocol: object) -> tuple[Function, tuple[object, ...]]:
        return operator.getitem, ((self.__wrapped__,), 0)


_ops: dict[int, Op] = {}  # one per builtin, for good: the script compiler knows it by its id


def proxy(stock: Function, routed: Function) -> Op:
    import torch

    if id(stock) not in _ops:
        _ops[id(stock)] = Op(stock)
        table = getattr(torch.jit, "_builtins", torch.jit)._get_builtin_table()
        if id(stock) in table:
            table[id(_ops[id(stock)])] = table[id(stock)]
    _ops[id(stock)]._self_routed = routed
    return _ops[id(stock)]
