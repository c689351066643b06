"""The rules in torch ops, as entries of the table by which the default exporter takes ops apart."""

from __future__ import annotations

import functools
from typing import Container, Mapping

import torch

from torchshims.capture import exporting, trees
from torchshims.core.aliases import Function, Passed
from torchshims.core.calls import Refusal
from torchshims.shims.onnx._rules import complex_numbers, table
from torchshims.shims.onnx._rules.table import NotCovered, Rule


def added_to(stock: Mapping[Function, Function], shim: str, has_complex: bool) -> dict[Function, Function]:
    """An entry that returns NotImplemented leaves its op as it is."""
    found = dict(stock)
    for name in {*table.REAL, *((*table.COMPLEX, *complex_numbers.LINEAR) if has_complex else ())}:
        packet = getattr(torch.ops.aten, name, None)
        for op in (getattr(packet, each) for each in packet.overloads()) if packet else ():
            if _is_plain(op) and not exporting.has_users_rule(op):
                found[op] = functools.partial(_decompose, shim, op, name, stock.get(op), exporting.rules_of(op))
    return found


def _is_plain(op: Passed) -> bool:
    is_dispatched = torch._C._dispatch_has_kernel(op.name())
    return is_dispatched and not op._schema.is_mutable and "name" not in op._schema.overload_name.lower()


def _decompose(
    shim: str, op: Passed, name: str, stock: Function | None, kinds: Container[bool], *args: Passed, **kwargs: Passed
) -> Passed:
    """`kinds` says of each rule that the exporter has for this op whether it is for complex arguments."""
    rest = op._schema.arguments[len(args) :]
    arguments = [*args, *(kwargs.get(each.name, each.default_value) for each in rest)]
    is_complex = any(map(_is_complex, trees.leaves(arguments)))
    rule = _rule_for(name, op, is_complex)
    # The exporter's rule for a real tensor would take the two parts of a complex one for one more axis.
    is_missing = is_complex not in kinds and (stock is None or is_complex)
    if rule and not table.depth(rule) and (is_missing or (rule.new and rule.new(*arguments))):
        try:
            with table.applying(rule):
                found = _like_eagers(rule.function(*arguments), op, args, kwargs)
        except NotCovered as reason:
            if not stock and is_complex not in kinds:
                raise Refusal(f"torchshims' rule for {name} does not cover {reason}") from None
        else:
            exporting.EXPORTER.credit(shim)
            return found
    return stock(*args, **kwargs) if stock else NotImplemented


def _is_complex(value: Passed) -> bool:
    return isinstance(value, complex) or getattr(getattr(value, "dtype", value), "is_complex", False) is True


def _rule_for(name: str, op: Passed, is_complex: bool) -> Rule | None:
    if not is_complex:
        return table.REAL.get(name)
    if name in complex_numbers.LINEAR and name not in table.COMPLEX:
        return Rule(name, functools.partial(_on_each_part, op), None, None)
    return table.COMPLEX.get(name)


def _on_each_part(op: Passed, *arguments: Passed) -> Passed:
    def call(index: int) -> Passed:
        def part(value: Passed) -> Passed:
            is_data = isinstance(value, torch.Tensor) and (value.is_complex() or value.is_floating_point())
            return complex_numbers.filled(*complex_numbers.parts(value))[index] if is_data else value

        pairs = list(zip(op._schema.arguments, trees.replace(list(arguments), part)))
        if any(each.name == "value" and value for each, value in pairs):
            raise NotCovered("a complex pad with another value than 0")
        keywords = {each.name: value for each, value in pairs if each.kwarg_only}
        return op(*(value for each, value in pairs if not each.kwarg_only), **keywords)

    real, imaginary = call(0), call(1)
    return (
        torch.complex(real, imaginary) if isinstance(real, torch.Tensor) else list(map(torch.complex, real, imaginary))
    )


def _like_eagers(found: Passed, op: Function, args: Passed, kwargs: Passed) -> Passed:
    """A rule may compute in a wider dtype. Only the op itself knows the result's, and some lack a meta kernel."""
    with torch.utils._python_dispatch._disable_current_modes():
        try:
            wanted = _on("meta", op, args, kwargs)
        except (RuntimeError, NotImplementedError):
            wanted = _on("cpu", op, args, kwargs)
    dtypes = (each.dtype for each in trees.tensors(wanted))
    return trees.replace(found, lambda each: each.to(next(dtypes)) if isinstance(each, torch.Tensor) else each)


def _on(device: str, op: Function, args: Passed, kwargs: Passed) -> Passed:
    def example(value: Passed) -> Passed:
        if isinstance(value, torch.Tensor):
            return torch.zeros(list(map(example, value.shape)), dtype=value.dtype, device=device)
        is_symbol = isinstance(value, (torch.SymInt, torch.SymFloat))
        return (2 if value.node.hint is None else value.node.hint) if is_symbol else value

    args, kwargs = trees.replace((args, kwargs), example)
    return op(*args, **kwargs)
