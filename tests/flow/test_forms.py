"""Each form of branch is right on both sides, by each route, from a saved file."""

import io

import pytest
import torch

from tests import support
from tests.flow.forms import FORMS
from tests.shims.guards import routes
from tests.support import agrees, install, needs
from torchshims.capture import onnx_runtime

pytestmark = support.where_applied("branches")

# The default exporter takes seconds for each, and translates the same program as `torch.export` makes.
FOR_DEFAULT_ONNX = """nested_on_size_and_data early_returns numbers_that_are_followed other_shapes items_of_a_list
    write_in_place size_of_one methods_and_children""".split()


def program(model, example, *others):
    file = io.BytesIO()
    torch.export.save(support.exported(model, example, *others), file)
    return torch.export.load(io.BytesIO(file.getvalue())).module()


def made(name, forms=FORMS):
    """The model, and another for eager's results, as some keep state."""
    models = []
    for _ in range(2):
        torch.manual_seed(0)
        model, *inputs = forms[name]()
        models.append(model.eval() if isinstance(model, torch.nn.Module) else model)
    return models, inputs


def follows(route, name, forms=FORMS):
    (model, eager), inputs = made(name, forms)
    agrees(route(model, *inputs), eager, *inputs)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("route", [routes.saved, routes.onnx, pytest.param(program, marks=needs("2.13"), id="export-")])
def test_both_sides(route, name):
    install()
    follows(route, name)


@needs("2.13")
@pytest.mark.parametrize("name", FOR_DEFAULT_ONNX)
def test_both_sides_by_default_onnx(name):
    install()
    follows(routes.default_onnx, name)


@pytest.mark.parametrize("route", [routes.saved, routes.onnx, pytest.param(program, marks=needs("2.13"))])
def test_stock_has_the_fault_and_undo_brings_it_back(route):
    support.repairs("branches", lambda: follows(route, "if_elif_else"))


def test_it_needs_no_guards():
    install(guards=False)
    follows(routes.saved, "nested_on_size_and_data")


@pytest.mark.parametrize("name", ["methods_and_children", "write_in_place", "break_that_sets_a_flag"])
def test_a_frozen_trace_and_its_export_to_onnx(name):
    install()
    (model, eager), inputs = made(name)
    traced = support.trace(support.Wrapped(model).eval(), inputs[0])
    agrees(support.reloaded(support.jit.function("freeze")(traced)), eager, *inputs)
    support.extra("onnxruntime")
    axes = {(0, axis) for axis in support.moving_axes(inputs[0], inputs)[0]}
    agrees(onnx_runtime.export(traced, inputs[0], axes), eager, *inputs)


def test_gradients_flow_through_the_side_that_runs():
    install()
    (model, eager), inputs = made("methods_and_children")
    traced = support.trace(model, inputs[0])
    for each in traced, eager:
        each(*inputs[1]).sum().backward()
    support.same(*([weight.grad for weight in each.parameters()] for each in (traced, eager)))
