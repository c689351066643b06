"""Knows when rounding a float that comes from a size gives the same as a division of ints.

`math.ceil(n / 2)` is `(n + 1) // 2` for every size. `int(n * 0.7)` is not `7 * n // 10`, as `90 * 0.7` is under 63.
A fraction that is no whole number lies too far from one for a rounding error to matter. So it is enough that the float
is exact whenever a float can hold the fraction, and each rule here keeps that true.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

_LARGEST_TERM = 2**16  # A float64 then has digits to spare, for any size that fits in memory.
_HALF_A_DIGIT = Fraction(1, 2**54)  # A relative error of this size is lost when a product is rounded.


class Ratio(NamedTuple):
    """The float `scale * n + offset`, for an int `n`."""

    scale: Fraction = Fraction(1)
    offset: Fraction = Fraction(0)
    is_exact: bool = True  # whether the float has never been rounded

    def as_ints(self) -> tuple[int, int, int]:
        """The scale and the offset over their common denominator, and that denominator."""
        below = self.scale.denominator * (self.offset * self.scale.denominator).denominator
        return int(self.scale * below), int(self.offset * below), below

    def after(self, name: str, constant: float | None = None, is_first: bool = True) -> Ratio | None:
        """The result of an op, alone or with a constant. None if that has to stay a float."""
        if constant is None:
            return {"pos": self, "neg": self._times(Fraction(-1))}.get(name)
        result = self._with(name, Fraction(constant), is_first) if math.isfinite(constant) else None
        return result if result and max(map(abs, result.as_ints())) <= _LARGEST_TERM else None

    def _with(self, name: str, given: Fraction, is_first: bool) -> Ratio | None:
        meant = given.limit_denominator(_LARGEST_TERM)
        if name == "mul" and self.is_exact and abs(given - meant) <= abs(meant) * _HALF_A_DIGIT:
            return self._times(meant)._replace(is_exact=given == meant)
        if given != meant:
            return None
        if name == "truediv" and is_first and given:
            is_power_of_two = bin(given.numerator).count("1") == 1
            return self._times(1 / given)._replace(is_exact=self.is_exact and is_power_of_two)
        if name == "add" or (name == "sub" and is_first):
            return self._replace(offset=self.offset + (given if name == "add" else -given))
        return self._times(Fraction(-1))._replace(offset=given - self.offset) if name == "sub" else None

    def _times(self, factor: Fraction) -> Ratio:
        return self._replace(scale=self.scale * factor, offset=self.offset * factor)
