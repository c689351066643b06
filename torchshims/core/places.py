"""Finds the line of the user's behind a call, or behind a node of a graph."""

from __future__ import annotations

import linecache
import re
import sys
from traceback import walk_stack
from types import FrameType
from typing import Tuple

from torchshims.core import frames
from torchshims.core.aliases import FxNode, Node

Place = Tuple[str, int]  # a file, and a line in it


def is_written_by_user(frame: FrameType) -> bool:
    return frames.is_users(frame.f_code.co_filename) and not frames.is_generated(frame)


def users_frame() -> FrameType | None:
    """The innermost one on this thread's stack."""
    for frame, _ in walk_stack(sys._getframe()):
        if is_written_by_user(frame) and not frames.is_stand_in(frame):
            return frame
    return None


def node_in_conversion() -> FxNode:
    """The node that the default ONNX exporter is translating on this thread, if any."""
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "torch.onnx._internal.exporter._core" and "node" in frame.f_locals:
            return frame.f_locals["node"]
    return None


def of_users_node(node: Node) -> Place | None:
    return next((place for place in of_node(node) if frames.is_users(place[0])), None)


def text_at(place: Place) -> str:
    """For a traced node's line. On Python 3.10 the tracer may give the one before."""
    lines = range(place[1], place[1] + 1 + (sys.version_info[:2] == (3, 10)))
    return "".join(linecache.getline(place[0], line) for line in lines)


def of_node(node: Node | FxNode) -> list[Place]:
    """All that a node knows, innermost first. They may be torch's."""
    if hasattr(node, "op"):
        stack = re.findall(r'File "(.*)", line (\d+)', getattr(node, "meta", {}).get("stack_trace") or "")[::-1]
    else:
        text = (node.sourceRange() if hasattr(node, "sourceRange") else node.getSourceLocation()) or ""
        stack = re.findall(r'\A\s*File "(.*)", line (\d+)', text)  # compiled
        stack = stack or re.findall(r"^(.*)\((\d+)\): ", text, re.MULTILINE)  # traced
    return [(file, int(line)) for file, line in stack if not file.startswith("<eval_with_key")]
