"""Whether a trace keeps the example's sizes and devices as constants, and what it has then assumed.

The shim `static` turns those assumptions into guards, so without that shim no trace is static.
"""

from __future__ import annotations

import enum
import importlib.util
import sys
from typing import NamedTuple

from torchshims.capture import exits, tracing
from torchshims.capture.conditions.assumptions import Assumption
from torchshims.core import STATIC, installer
from torchshims.core.aliases import Value
from torchshims.core.places import Place


class Needs(enum.IntEnum):
    """What has to be constant."""

    NOTHING = 0
    OPTIONS = 1  # an op's options, such as a kernel. The converted model takes other sizes, and computes in float32.
    EVERYTHING = 2


class Converter(NamedTuple):
    needs: Needs
    refuses_raise: bool = False  # before the model's last op, where it stops reading
    refuses_blocks: bool = False  # those of an `If` or a `Loop`


# By their modules. No other place in this package names a library.
CONVERTERS = {
    "coremltools": Converter(Needs.EVERYTHING, refuses_raise=True),
    "openvino": Converter(Needs.OPTIONS),
    "pnnx": Converter(Needs.EVERYTHING, refuses_blocks=True),
}


class Choice(NamedTuple):
    needs: Needs
    reason: str = ""


class _Capture:
    def __init__(self) -> None:
        self.choice = _choose() if tracing.TRACER.has(STATIC) else Choice(Needs.NOTHING)
        self.assumptions: list[Assumption] = []


def imported() -> dict[str, Needs]:
    return {name: converter.needs for name, converter in CONVERTERS.items() if sys.modules.get(name)}


def _installed() -> dict[str, Converter]:
    """That is enough, since many scripts import a converter only after they have traced, or run it as a program."""
    return {name: each for name, each in CONVERTERS.items() if sys.modules.get(name) or importlib.util.find_spec(name)}


def has_to_raise_last() -> bool:
    return bool(installer.static) or any(each.refuses_raise for each in _installed().values())


def refusing_blocks() -> str:
    """The name of such a converter that this trace may be for, if any."""
    names = _installed().items() if installer.static is not False and not tracing.for_onnx() else ()
    return next((name for name, converter in names if converter.refuses_blocks), "")


def _choose() -> Choice:
    if installer.static is not None:
        return Choice(Needs.EVERYTHING if installer.static else Needs.NOTHING, "that was asked for")
    if tracing.for_onnx():
        return Choice(Needs.EVERYTHING if is_for_one_shape() else Needs.NOTHING, "the export has no dynamic axis")
    choices = (Choice(needs, f"{name} is imported") for name, needs in imported().items())
    return max(choices, default=Choice(Needs.NOTHING))


def choice() -> Choice:
    return tracing.run().state(_Capture).choice


def is_for_one_shape() -> bool:
    """An ONNX file with no dynamic axis refuses other shapes itself, so its sizes need not even be checked."""
    return tracing.for_onnx() and not tracing.has_dynamic_axes() and installer.static is not False


def assume(words: str, test: Value, place: Place | None = None) -> None:
    """`test` is the result of a node whose first input has to be true. The place is by default the present line."""
    exit = exits.Exit(exits.Way.ITEM, test, past_torch=True)
    exit.file, exit.line = exit.cause = place or exit.cause
    assumptions().append(Assumption(exit, words, [(test, True)]))


def assumptions() -> list[Assumption]:
    return tracing.run().state(_Capture).assumptions
