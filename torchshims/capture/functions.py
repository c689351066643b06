"""An autograd Function's `forward` as plain ops, and whether those are all that it does."""

from __future__ import annotations

import contextlib
from typing import Iterable, Iterator

import torch

from torchshims.core.aliases import Node, Passed, Value


def inlined(function: Passed, *args: object) -> Passed:
    """The result of `function.apply`, without its own backward."""
    context = torch.autograd.function.FunctionCtx()
    context.needs_input_grad = (False,) * len(args)
    usual = getattr(torch.autograd.Function, "setup_context", None)
    takes_context = getattr(function, "setup_context", None) is usual
    with without_gradients():
        return function.forward(*[context] * takes_context, *args)


@contextlib.contextmanager
def without_gradients() -> Iterator[None]:
    """As inside a Function. An export would record `torch.no_grad`, and the program would have no gradients."""
    # The export's mode has to be off too: on torch 2.8 it only records the call.
    before, unseen = torch.is_grad_enabled(), torch._C.DisableTorchFunction
    try:
        with unseen():
            torch._C._set_grad_enabled(False)
        yield
    finally:
        with unseen():
            torch._C._set_grad_enabled(before)


def is_whole(outputs: Iterable[Value], inputs: Iterable[Value]) -> bool:
    """Many a Function is there to call numpy or a C++ kernel, whose result is then a constant or bare memory."""
    known = {each.unique() for each in inputs}
    return all(_reads_an_input(output, known) for output in outputs)


def _reads_an_input(output: Value, inputs: set[int]) -> bool:
    found, seen, pending = False, set(), [output]
    while pending:
        value = pending.pop()
        node = value.node()
        if value.unique() in inputs or node.kind() == "prim::Param":
            found = True
        elif value.unique() not in seen:
            seen.add(value.unique())
            if "empty" in node.kind() or _is_a_table(node):
                return False
            pending += [] if _reads_only_a_shape(node) else node.inputs()
    return found


def _is_a_table(node: Node) -> bool:
    is_tensor = node.kind() == "prim::Constant" and node.hasAttribute("value") and node.kindOf("value") == "t"
    return bool(is_tensor and node.output().type().dim())


def _reads_only_a_shape(node: Node) -> bool:
    return bool(node.kind().endswith(("_like", "::size", "::numel")) or node.kind().startswith("aten::new_"))
