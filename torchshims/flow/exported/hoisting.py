"""Records the ops of `neutral` once more, outside an exported branch and with numbers that are right on both sides."""

from __future__ import annotations

from typing import Callable, NamedTuple

import torch
from torch.fx.node import map_aggregate, map_arg

from torchshims.core.aliases import FxNode, Passed, Size, Tensor
from torchshims.flow import neutral
from torchshims.flow.exported import reading, sizes
from torchshims.flow.terms import Term


class Step(NamedTuple):
    node: FxNode
    arguments: list[Passed]  # from the second on
    amounts: list[neutral.Amount]


def steps(changed: FxNode, source: FxNode, start: FxNode) -> list[Step] | None:
    """The ops since `start` that make the one from the other. None unless they can be told to do nothing."""
    found: list[Step] = []
    if source is None or changed is None or source > start:
        return None
    while changed is not source:
        if not changed > start or not changed.all_input_nodes or changed.kwargs:
            return None
        arguments = _lists(map_arg(changed.args[1:], lambda node: node.meta.get("val")))
        # A symbolic number must not be compared.
        plain = _lists(map_aggregate(arguments, lambda each: object() if hasattr(each, "node") else each))
        amounts = neutral.amounts(reading.name_of(changed), [None, *plain], source.meta["val"].dim())
        is_written = any(reading.op_of(each).written for each in changed.users)
        if amounts is None or is_written or not all(map(reading.is_number, changed.all_input_nodes[1:])):
            return None
        found.append(Step(changed, arguments, amounts))
        changed = changed.args[0]
    return found[::-1]


def _lists(arguments: Passed) -> list[Passed]:
    return [list(each) if isinstance(each, list) else each for each in arguments]


def again(
    found: list[Step], tensor: Tensor, test: Term, symbols: sizes.Symbols, chosen: Callable[[Size, Size], Size]
) -> Tensor:
    """`chosen` takes a number for the side of these ops and one for the other, and gives one for both."""

    def amount(own: Size, idle: Size) -> Size:
        formula = sizes.formula(own)
        return neutral.for_both_sides(
            "",
            sizes.term(formula),
            sizes.term(sizes.formula(idle)),
            test,
            as_it_is=lambda: symbols.number(formula),
            remainder=lambda divisor: symbols.number(formula) % divisor,
            chosen=lambda: chosen(own, idle),
        )

    result, is_view = tensor, True
    for node, arguments, amounts in found:
        if reading.name_of(node) == "slice":
            # For a slice, torch would assume where it ends. Its length is known from the side.
            axis, start = (arguments or [0])[0], _start(node, arguments)
            result = (
                result.narrow(axis, amount(start, 0), amount(node.meta["val"].shape[axis], tensor.shape[axis]))
                if amounts
                else result
            )
            is_view |= bool(amounts)
        elif amounts:
            for _, item, axis in amounts:
                arguments[0][item] = amount(arguments[0][item], 0 if axis is None else tensor.shape[axis])
            result, is_view = node.target(result, *arguments), False
    # Later ops would assume a view's layout, which is another on each side.
    return result.clone(memory_format=torch.contiguous_format) if is_view else result


def _start(node: FxNode, arguments: list[Passed]) -> Size:
    start = arguments[1] if arguments[1:] and arguments[1] is not None else 0
    is_from_end = (start.node.hint if hasattr(start, "node") else start) < 0
    return start + node.args[0].meta["val"].shape[arguments[0]] if is_from_end else start
