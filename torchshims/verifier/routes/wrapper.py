"""A module that takes a model's tensors one by one, for the inputs that a route would refuse as they are."""

from __future__ import annotations

import inspect
from typing import Sequence

import torch

from torchshims.capture.flattening import results
from torchshims.capture.modules import used_by
from torchshims.core.aliases import Function, Module, Passed, Tensor
from torchshims.verifier.inputs.arguments import Arguments


def parts_of(model: Function, example: Arguments) -> list[Module]:
    """The modules whose parameters have to come along."""
    return [model] if isinstance(model, torch.nn.Module) else used_by(example.cloned().call, (model,))


def as_module(call: Function, names: Sequence[str], parts: list[Module]) -> Module:
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in ("self", *names)]
    signature = inspect.Signature(parameters)

    class Model(torch.nn.Module):
        def forward(*args: object, **kwargs: object) -> Passed:
            return call(*signature.bind(*args, **kwargs).args[1:])

        forward.__signature__ = signature  # type: ignore[attr-defined]  # torch names the inputs by it

    module = Model()
    module.training = any(part.training for part in parts)  # the ONNX exporter hands it on to the parts
    module.parts = torch.nn.ModuleList(parts)
    return module


def flattened(model: Function, example: Arguments, outputs: list[str] | None = None) -> Module:
    """The example's other inputs are constants of it. For an ONNX file, `outputs` may be filled with their names."""

    def call(*tensors: Tensor) -> Passed:
        result = example.rebuilt(tensors).call(model)
        if not isinstance(result, results.WithState):
            return result
        if outputs is None:
            return results.plain(result)
        named = results.named(result, inputs)
        outputs[:] = named
        return tuple(named.values())

    inputs = example.identifiers()
    return as_module(call, inputs, parts_of(model, example))
