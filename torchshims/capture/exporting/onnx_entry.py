"""The default ONNX exporter, from its export to its file, as one run. Shims can add to its rules."""

from __future__ import annotations

import copy
import functools
import sys
from typing import Callable, Mapping, NoReturn

from torchshims.capture.exporting.exporter import EXPORTER, Attempt, no_swap
from torchshims.core import imports
from torchshims.core.aliases import Function, Passed
from torchshims.core.calls import Call, Wrapper
from torchshims.core.patches import Patches

MODULE = "torch.onnx._internal.exporter._core"

Rules = Callable[[], Mapping[Function, Wrapper]]  # by op. A function, as rules need onnxscript.

_rules: list[tuple[Patches, Rules]] = []


def translate(shim: Patches, rules: Rules) -> None:
    """Wrap torch's rule for each of these ops, or add one. A user's `custom_translation_table` wins."""
    EXPORTER.during(shim, no_swap)
    shim.join(_rules, (shim, rules))


def hook(patches: Patches) -> None:
    def wrap() -> None:
        if patches.live and hasattr(sys.modules[MODULE], "export"):
            patches.hook(sys.modules[MODULE], "export", _convert)

    imports.after(MODULE, wrap)


def _convert(call: Call) -> Passed:
    for run in EXPORTER.attempts():
        with run:
            run.state(Attempt).is_conversion = True
            registry = call.kwargs.get("registry")
            ours = {} if registry is None else {"registry": _with_rules(registry)}
            converted = call.stock(*call.args, **{**call.kwargs, **ours})
    return converted


def _with_rules(stock: Passed) -> Passed:
    registry = stock
    for shim, rules in _rules[:]:
        try:
            if shim.name not in EXPORTER.run().left_out:
                registry = _extended(registry, shim, rules(), users=stock)
        except Exception as error:
            shim.report(error)
    return registry


def _extended(earlier: Passed, shim: Patches, rules: Mapping[Function, Wrapper], users: Passed) -> Passed:
    registry = copy.copy(earlier)
    registry.functions = {op: list(known) for op, known in earlier.functions.items()}
    for op, wrapper in rules.items():
        if not any(known.is_custom for known in users.get_decomps(op)):
            real = [known.onnx_function for known in earlier.get_decomps(op) if not known.is_complex]
            registry.register_op(op, _rule(shim, wrapper, real[0] if real else functools.partial(_missing, op)))
    return registry


def _rule(shim: Patches, wrapper: Wrapper, stock: Function) -> Function:
    def rule(*args: Passed, **kwargs: Passed) -> Passed:
        with Call(stock, args, kwargs) as call:
            return shim.shield(call, functools.partial(wrapper, call, *args, **kwargs), EXPORTER)

    return rule


def _missing(op: Function, *args: Passed, **kwargs: Passed) -> NoReturn:
    raise NotImplementedError(f"No ONNX function found for {op!r}")
