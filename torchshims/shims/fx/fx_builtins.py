"""`fx.symbolic_trace` refuses `len`, `int`, `float`, `round`, `min` and `max` of a proxy.

Symptom: "'len' is not supported in symbolic tracing by default", or "int() argument must be ... not 'Proxy'".
Cause: they have to return a real number, which a proxy has not. We record the call instead.
"""

from __future__ import annotations

import builtins
import copy
import functools
import math
import operator
import os
from typing import Sequence

import torch
from torch.fx import Node, Proxy
from torch.fx.proxy import TracerBase

from torchshims.capture import checks, fx_tracing, handlers, probing, shadows
from torchshims.core import frames
from torchshims.core.aliases import FxProxy, FxTracer, Passed
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import Patches

_ANY_NUMBER = (float, int, bool, complex)
_GIVE_INTS = ("numel", "dim", len, int, math.ceil, math.floor, math.trunc)
_KEEP_INTS = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.neg)


class _Number(Proxy):
    def __getattr__(self, name: str) -> FxProxy:
        """A plain proxy has every attribute, which would mislead `hasattr(n, "shape")`."""
        if not hasattr(0, name) and not hasattr(0.0, name):
            raise AttributeError(f"a Python number has no attribute {name!r}")
        return super().__getattr__(name)

    def __hash__(self) -> int:
        raise Refusal("FX cannot look up a number that is known only when the graph runs")


def apply(patches: Patches) -> None:
    fx_tracing.when_refused(patches, _swap)
    fx_tracing.TRACER.during(patches, lambda swaps: shadows.builtin(swaps, "isinstance", _types_of, _is_instance))
    patches.is_optional = True


def _types_of(args: Sequence[Passed]) -> tuple[type, ...]:
    """Those that the first argument may have when the graph runs, if it is a proxy that stands for a number.

    The likeliest comes first.
    """
    if not issubclass(type(args[0]), Proxy):
        return ()
    if type(args[0]).__name__.endswith("Attribute"):  # To ask it for its node would add one to the graph.
        return (int,) if vars(args[0]).get("attr") == "ndim" else ()
    return _types_of_node(args[0].node, {})


def _types_of_node(node: Node, known: dict[Node, tuple[type, ...]]) -> tuple[type, ...]:
    if node.op not in ("call_function", "call_method"):  # An argument or a child may be named `dim` too.
        return ()
    is_item = node.target is operator.getitem and type(node.args[1]) is int and _is_shape(node.args[0])
    is_size = node.target == "size" and not _is_shape(node)
    if is_item or is_size or node.target in _GIVE_INTS or (node.target is getattr and node.args[1] == "ndim"):
        return (int,)
    if node.target is float:
        return (float,)
    if node.target == "item" or getattr(node.target, "__module__", None) == "math":
        return _ANY_NUMBER
    if node.target not in (*_KEEP_INTS, operator.truediv, operator.pow, min, max):
        return ()
    operands = []
    for each in node.args:
        if isinstance(each, Node) and each not in known:
            known[each] = _types_of_node(each, known)
        operands.append(known[each] if isinstance(each, Node) else (type(each),) if type(each) in _ANY_NUMBER else ())
        if not operands[-1]:
            return ()
    is_inverse = node.target is operator.pow and type(node.args[1]) is int and node.args[1] < 0
    if node.target is operator.truediv or is_inverse or any(each[0] is not int for each in operands):
        return _ANY_NUMBER
    return (int,) if node.target in _KEEP_INTS and all(each == (int,) for each in operands) else (int, *_ANY_NUMBER)


def _is_shape(node: Passed) -> bool:
    """Or a slice of one."""
    if not isinstance(node, Node) or node.op not in ("call_function", "call_method"):
        return False
    if node.target is operator.getitem:
        return type(node.args[1]) is slice and _is_shape(node.args[0])
    return node.args[1:] == ("shape",) or (node.target == "size" and len(node.args) == 1 and not node.kwargs)


def _is_instance(call: Call, number: FxProxy, kinds: Passed) -> object:
    """Stock torch says no to every type of number, and would silently take the other branch."""
    answers = {each.__name__: call.unchanged() or issubclass(each, kinds) for each in _types_of([number])}
    answer = next(iter(answers.values()))
    alike = tuple(name for name in answers if answers[name] == answer)
    if len(alike) < len(answers):  # The dtype decides, so the graph checks it when it runs.
        record = functools.partial(fx_tracing.record, number.tracer)
        name = record(getattr, record(getattr, number, "__class__"), "__name__")
        message = (
            f"torchshims guard: the model asks for the type of a number, and the graph is for {' or '.join(alike)}"
        )
        record(torch._assert, record(operator.contains, alike, name), message)
    return answer


def _swap(patches: Patches) -> None:
    def has_proxy(values: Sequence[object]) -> bool:
        return any(isinstance(value, Proxy) for value in values)

    for name in ("len", "int", "float"):
        shadows.builtin(patches, name, has_proxy, functools.partial(_record, name))
    for name in ("min", "max"):
        shadows.builtin(patches, name, lambda args: has_proxy(shadows.operands(args)), functools.partial(_record, name))
    if not hasattr(Proxy, "__round__"):
        patches.set(Proxy, "__round__", lambda proxy, *digits: fx_tracing.record(proxy.tracer, round, proxy, *digits))
    patches.wrap(TracerBase, "to_bool", _check)
    # torch copies the tracer with it, and the copy's node is in no graph of ours.
    patches.set(Proxy, "__deepcopy__", lambda proxy, memo: fx_tracing.record(proxy.tracer, copy.deepcopy, proxy))


def _check(call: Call, tracer: FxTracer, proxy: FxProxy) -> object:
    """An `assert`, or an `if` that only raises. With sizes that pass for ints, a model reaches more of these."""
    frame = frames.caller()
    while frame.f_back and frame.f_code.co_name in ("to_bool", "__bool__"):
        frame = frame.f_back
    check = checks.check_at(frame.f_code, frame.f_lasti, "")
    if check is None or handlers.may_catch(frame, check.lines, entries=["torchshims.capture.fx_tracing.tracer"]):
        return call.unchanged()
    message = f"A check of the model has failed at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    holds = proxy if check.side else fx_tracing.record(tracer, operator.not_, proxy)
    fx_tracing.record(tracer, torch._assert, holds, f"{message} {check.text}".strip())
    return check.side


def _record(name: str, call: Call, *args: object, **kwargs: object) -> object:
    if "key" in kwargs:  # a function cannot stand in a node
        return call.unchanged()
    proxy: FxProxy = fx_tracing.proxy_in(args)
    if name in ("len", "int", "float") and _answers_itself(proxy, f"__{name}__"):
        return call.unchanged()
    result = fx_tracing.record_call(proxy.tracer, getattr(builtins, name), args, kwargs)
    return _Number(result.node, result.tracer) if name in ("len", "int", "float") and type(result) is Proxy else result


def _answers_itself(proxy: FxProxy, method: str) -> bool:
    """Another tracer's proxies may know their values."""
    return getattr(type(proxy), method, None) is not getattr(Proxy, method, None)


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return x[: min(3, int(len(x) / 2))]

    probing.expect_fx_follows(model, torch.randn(4))
