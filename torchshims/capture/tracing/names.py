"""Keeps the names that torch gives to a graph's values. Without `input_names`, ONNX feeds rely on them."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Callable

from torchshims.core import frames
from torchshims.core.aliases import Graph, Passed, Tensor


def past_our_frames(argument: Passed) -> object:
    """The argument of an entry point, or ours in its place if it is torch's function for naming a tensor.

    That one takes the name of a variable, from a frame some steps above the one that uses the tensor.
    """
    free = getattr(getattr(argument, "__code__", None), "co_freevars", ())
    if "frames_up" not in free or getattr(argument, "__module__", "").partition(".")[0] != "torch":
        return argument
    return _lookup(argument.__closure__[free.index("frames_up")].cell_contents)


def _lookup(frames_up: int) -> Callable[[Tensor], str]:
    def name_of(tensor: Tensor) -> str:
        frame: FrameType | None = sys._getframe(1)
        if frame and frames.is_ours(frame):
            return ""
        steps = frames_up
        while frame:
            if not frames.is_ours(frame) and not frames.is_stand_in(frame):
                if not steps:
                    break
                steps -= 1
            frame = frame.f_back
        for name, value in frame.f_locals.items() if frame else ():
            if value is tensor:
                return "" if name == "self" else name
        return ""

    return name_of


def copy_inputs(source: Graph, target: Graph) -> None:
    """Name the inputs of one export as in another of the same model. A bare number cannot be given as a name."""
    names = {value.unique(): value.debugName() for value in source.inputs()}
    for value in target.inputs():
        if not names.get(value.unique(), "0").isdigit():
            value.setDebugName(names[value.unique()])
