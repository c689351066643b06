"""The same comparison for wrappers, for ONNX rules, and for any program whose arguments and result are objects."""

import types

import pytest
import torch

from tests.differential import cases, routes, verdicts
from tests.differential.idioms import IDIOMS, calls, for_this_torch, rules
from tests.differential.plans import require_runtime
from tests.support import Wrapped, extra, needs, reloaded, trace


def faults(route, idioms, seeds, folder):
    """With the number of programs that only the shims get right."""
    found, repaired = [], 0
    for seed in seeds:
        case = cases.generate(seed, folder, idioms)
        verdict = case and verdicts.judge(case, route)
        cases.forget()
        if verdict:
            found += [f"seed {seed}: {verdict.fault}"] if verdict.fault else []
            repaired += bool(verdict.repaired)
    return found, repaired


@pytest.mark.parametrize(
    "route",
    [
        pytest.param(routes.saved, marks=needs("1.8")),
        pytest.param(routes.onnx, marks=needs("1.11")),
        pytest.param(routes.exported, marks=needs("2.8")),
    ],
)
def test_wrappers(route, folder, capfd):
    require_runtime(route)
    idioms = for_this_torch(calls.IDIOMS)
    found, repaired = faults(route, idioms, range(len(idioms) * 2), folder)
    capfd.readouterr()
    assert not found and repaired


@pytest.mark.parametrize(
    "route, laps",
    [pytest.param(routes.onnx, 3, marks=needs("1.11")), pytest.param(routes.onnx_dynamo, 1, marks=needs("2.8"))],
)
def test_ops_that_need_a_rule(route, laps, folder, capfd):
    require_runtime(route)
    idioms = for_this_torch(rules.IDIOMS)
    found, repaired = faults(route, idioms, range(len(idioms) * laps), folder)
    capfd.readouterr()
    assert not found and repaired


def exported_with_varargs(model, example):
    return torch.export.export(Wrapped(model), example, dynamic_shapes=(routes.shapes(),), strict=False).module()


@needs("2.9", "2.10")
def test_varargs_around_any_program(folder, capfd):
    seeds = range(0, len(IDIOMS), 11)
    found, repaired = faults(exported_with_varargs, IDIOMS, seeds, folder)
    capfd.readouterr()
    assert not found and repaired > len(seeds) / 2


class WithObjects(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.training = model, model.training

    def forward(self, batch):
        return types.SimpleNamespace(results=self.model(batch.x, batch.lengths), loss=None)


def batch_of(example):
    return (types.SimpleNamespace(x=example[0], lengths=example[1]),)


def saved_with_objects(model, example):
    traced = reloaded(trace(WithObjects(model), batch_of(example), check_trace=False))
    return lambda *inputs: tuple(traced(inputs).values())


def onnx_with_objects(model, example):
    axes = {"x": {0: "steps", 1: "batch"}, "lengths": {0: "batch"}}
    return routes.through_torchscript(WithObjects(model), batch_of(example), input_names=list(axes), dynamic_axes=axes)


def exported_with_objects(model, example):
    program = torch.export.export(
        WithObjects(model), batch_of(example), dynamic_shapes=(routes.shapes(),), strict=False
    ).module()
    return lambda *inputs: tuple(program(inputs).values())


@pytest.mark.parametrize(
    "route, every",
    [
        pytest.param(saved_with_objects, 7, marks=needs("1.8")),
        pytest.param(onnx_with_objects, 17, marks=needs("1.11")),
        pytest.param(exported_with_objects, 29, marks=needs("2.8")),
    ],
)
def test_objects_around_any_program(route, every, folder, capfd):
    extra("onnxruntime")
    seeds = range(0, len(IDIOMS), every)
    found, repaired = faults(route, IDIOMS, seeds, folder)
    capfd.readouterr()
    assert not found and repaired > len(seeds) / 2
