"""A plain function that calls trainable modules cannot be traced.

Symptom: "Cannot insert a Tensor that requires grad as a constant".
Cause: a traced function has nowhere to keep parameters. So once torch has refused, we find the
modules that the function uses, and trace it as the `forward` of a module that holds them.
"""

from __future__ import annotations

import inspect

import torch

from torchshims.capture import jit, probing, tracing
from torchshims.capture.modules import used_by
from torchshims.capture.retry import Fact
from torchshims.core.aliases import Function, Module
from torchshims.core.patches import Patches

REFUSAL = "Cannot insert a Tensor that requires grad as a constant"


def apply(patches: Patches) -> None:
    tracing.examine(patches, _examine)
    tracing.instead(patches, _trace_as_module)


def _examine(error: Exception) -> None:
    entry = tracing.recording().entry
    if entry and not entry.is_method and REFUSAL in str(error):
        tracing.run().report(Fact.TRAINABLE_CLOSURE)


def _trace_as_module(entry: tracing.Entry) -> Module:
    run = tracing.run()
    modules = used_by(entry.function, entry.inputs) if run.plan.as_module else None
    if modules is not None:
        run.put_back(Fact.TRAINABLE_CLOSURE.value)
    if not modules:
        return None
    flags = [option for option in entry.options if isinstance(option, bool)]  # old releases have no `strict`
    settings = dict(zip(["_force_outplace", "strict"], reversed(flags)))
    example = {"example_kwarg_inputs" if isinstance(entry.inputs, dict) else "example_inputs": entry.inputs}
    # Our caller, `torch.jit.trace`, goes on to check the result against the function.
    return jit.function("trace")(_holder(entry.function, modules), check_trace=False, **example, **settings)


def _holder(function: Function, modules: list[Module]) -> Module:
    class TracedFunction(torch.nn.Module):
        def forward(self, *args: object, **kwargs: object) -> object:
            return function(*args, **kwargs)

    # The tracer names the graph's inputs after these parameters, and matches keywords to them.
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [p.name for p in inspect.signature(function).parameters.values() if p.kind == own.kind]
    signature = inspect.Signature([own, *(own.replace(name=name) for name in names if name != "self")])
    TracedFunction.forward.__signature__ = signature  # type: ignore[attr-defined]

    holder = TracedFunction()
    for index, module in enumerate(modules):
        holder.add_module(f"module{index}", module)
    return holder


def probe() -> None:
    layer = torch.nn.Linear(3, 2)
    probing.expect_trace_follows(lambda x: layer(x), (torch.randn(2, 3),), (torch.randn(4, 3),))
