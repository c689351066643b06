"""Where Python's arithmetic raises, a tensor's gives inf or NaN. That is wrong if the model catches the error."""

from __future__ import annotations

from typing import Sequence

from torchshims.capture import exits, handlers
from torchshims.capture.conditions import statements
from torchshims.capture.numbers import arithmetic
from torchshims.capture.numbers.ledger import Entry, Operand
from torchshims.core import frames

WORDS = "that this raises no error"
_PARTIAL = "truediv floordiv mod pow sqrt isqrt exp log log2 log10 log1p floor ceil trunc round".split()


def assume_no_error(name: str, result: Entry, operands: Sequence[Operand]) -> Entry:
    floats = [each for each in (result, *operands) if isinstance(each, Entry) and each.tensor.is_floating_point()]

    def state() -> statements.Statement:
        return WORDS, [(arithmetic.TESTS["isfinite"](floats[0].tensor), True)]

    if name in _PARTIAL and floats and handlers.may_catch(frames.caller(), by_except=True):
        floats[0].note(exits.Way.BOOL, state)
    return result
