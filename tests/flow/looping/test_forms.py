"""Each form of loop is right for other counts, by each route, from a saved file."""

import functools

import pytest

from tests import support
from tests.flow import test_forms
from tests.flow.looping.forms import FORMS
from tests.flow.test_forms import program
from tests.shims.guards import routes
from tests.support import agrees, install, needs
from torchshims.capture import onnx_runtime

pytestmark = support.where_applied("loops")

# `while_loop` carries no tensor that changes its shape, and a list needs one shape and a limit to its length.
LOUD_IN_AN_EXPORT = """chunks while_on_the_length_of_its_list while_that_shrinks_a_tensor grows_a_tensor
    none_after_no_step set_by_some_steps sum_of_some_steps grows_a_constant""".split()
FOR_DEFAULT_ONNX = "list_with_a_first_item fills_a_tensor continues until_a_stop_token while_on_data nested".split()
made, follows = (functools.partial(each, forms=FORMS) for each in (test_forms.made, test_forms.follows))


@pytest.mark.parametrize("name", FORMS)
@routes.traced
def test_any_count(route, name):
    install()
    follows(route, name)


@needs("2.13")
@pytest.mark.parametrize("name", FORMS)
def test_any_count_in_an_export(name):
    install()
    if name not in LOUD_IN_AN_EXPORT:
        return follows(program, name)
    (model, eager), inputs = made(name)
    captured = program(model, *inputs)
    agrees(captured, eager, inputs[0])
    with pytest.raises((AssertionError, RuntimeError), match="Guard failed|torchshims guard"):
        captured(*inputs[-1 if name == "none_after_no_step" else 1])


@needs("2.13")
@pytest.mark.parametrize("name", FOR_DEFAULT_ONNX)
def test_any_count_by_default_onnx(name):
    install()
    follows(routes.default_onnx, name)


@pytest.mark.parametrize("route", [routes.saved, routes.onnx, pytest.param(program, marks=needs("2.13"))])
def test_stock_has_the_fault_and_undo_brings_it_back(route):
    def case():
        (model, eager), inputs = made("carries_a_tensor")
        agrees(route(model, *inputs), eager, inputs[1])

    support.repairs("loops", case)


def test_it_needs_no_guards():
    install(guards=False)
    follows(routes.saved, "branches_inside")


@pytest.mark.parametrize("name", ["layers_of_cells", "writes_in_place", "until_a_stop_token", "grows_a_tensor"])
def test_a_frozen_trace_and_its_export_to_onnx(name):
    install()
    (model, eager), inputs = made(name)
    traced = support.trace(support.Wrapped(model).eval(), inputs[0])
    agrees(support.reloaded(support.jit.function("freeze")(traced)), eager, *inputs)
    support.extra("onnxruntime")
    axes = {(0, axis) for axis in support.moving_axes(inputs[0], inputs)[0]}
    agrees(onnx_runtime.export(support.reloaded(traced), inputs[0], axes), eager, *inputs)


@pytest.mark.parametrize("route", [routes.saved, pytest.param(routes.exported, marks=needs("2.13"))])
def test_gradients_flow_through_every_step(route):
    install()
    (model, eager), inputs = made("layers_of_cells")
    traced = route(model, *inputs)
    for each in traced, eager:
        each(*inputs[1])[0].sum().backward()
    support.same(*([weight.grad for weight in each.parameters()] for each in (traced, eager)))


def test_the_model_is_left_as_eager_leaves_it():
    install()
    (model, eager), inputs = made("state_in_attributes")
    support.trace(model, inputs[0], check_trace=False)
    eager(*inputs[0])
    assert (type(model.count), model.count) == (int, eager.count)
    support.same(*([each.state, each.total, each.weights] for each in (model, eager)))
