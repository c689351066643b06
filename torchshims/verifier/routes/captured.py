"""A capture, in the one form in which it is checked."""

from __future__ import annotations

import io
from typing import Callable, NamedTuple, Sequence

from torchshims.capture import jit
from torchshims.core.aliases import Function, Passed
from torchshims.verifier.inputs.arguments import Arguments

Feed = Callable[[Arguments, Function], Passed]  # calls a capture on one input


class Captured(NamedTuple):
    via: str
    start: Callable[[], Function]  # gives it in its first state, if need be by loading it again
    feed: Feed
    product: Passed = None  # for the caller, where that is not what `start` gives
    content: bytes | None = None  # its file
    is_flat: bool = False  # whether its result has lost the structure of eager's
    opset: int | None = None
    program: Passed = None  # the ExportedProgram, if it was made here
    note: str | None = None
    outputs: str = ""  # the names of an ONNX file's
    dropped: Sequence[str] = ()  # the inputs that an ONNX file lacks, as nothing in it uses them


as_the_model: Feed = Arguments.call


def tensors_only(arguments: Arguments, function: Function) -> Passed:
    return function(*arguments.tensors().values())


def load_torchscript(content: bytes) -> Function:
    module: Function = jit.function("load")(io.BytesIO(content))
    return module
