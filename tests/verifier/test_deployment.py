"""What `save` writes can be fed by its names."""

import pytest
import torch
from torch import nn

from tests.shims.calls.test_nested_calls import Cache, Decoder, Result, Ring, names, step
from tests.support import Wrapped, install, needs, one_side, torch_in, trace
from tests.verifier.support import by_each_route, flagged, left_out, passed, r
from torchshims.capture import onnx_runtime

pytestmark = needs("1.11")
by_onnx = pytest.mark.parametrize("via", ["onnx", pytest.param("onnx-dynamo", marks=needs("2.8"))])


def session(model, example, via, **options):
    return onnx_runtime.start(passed(model, example, via=via, **options).captured)


@by_onnx
@pytest.mark.parametrize(
    "model, outputs",
    [
        (lambda x: x * 2, ["output"]),
        (lambda x: (x * 2, [x + 1]), ["output_0", "output_1_0"]),
        (lambda x: {"logits": x * 2, "x": x + 1}, ["logits", "x_out"]),
        (lambda x: Result(None, x * 2, (x + 1,)), ["logits", "states_0"]),
    ],
)
def test_outputs_are_named_after_the_results_keys(via, model, outputs):
    install()
    assert names(session(model, r(2, 3), via)) == (["x"], outputs)


@by_onnx
def test_axes_that_move_together_have_one_name(via):
    def model(x, mask, other):
        return (x * mask[..., None]).sum(1), other * 2

    found = session(model, (r(2, 5, 3), torch.tensor([[1] * 5, [1, 1, 0, 0, 0]]), r(2)), via)
    shapes = [each.shape for each in (*found.get_inputs(), *found.get_outputs())]
    assert shapes == [["x_0", "x_1", "x_2"], ["x_0", "x_1"], ["other_0"], ["x_0", "x_2"], ["other_0"]]


@one_side
def test_a_guard_is_not_blamed_for_a_mask_that_no_capture_would_take():
    def model(x, mask):
        if mask.size(1) != x.size(1):
            return x
        return x * mask

    install()
    report = passed(model, (r(2, 5), torch.tensor([[1] * 5, [1, 1, 0, 0, 0]])))
    assert [each.turned for each in report.conditions] == [False]


@by_onnx
def test_the_report_names_the_inputs_that_the_file_has(via, tmp_path):
    file = tmp_path / "model.onnx"
    note = passed(lambda x, unused: x * 2, (r(2, 3), r(2)), via=via, save=file).notes[-1]
    inputs = names(onnx_runtime.start(str(file)))[0]
    assert f" Its inputs are: {', '.join(inputs)}. " in note
    assert note.endswith("do not pass them: unused.") == (via == "onnx")


def need_objects_in_the_result(via, is_needed=True):
    if is_needed and via == "export" and not torch_in("2.8"):
        pytest.skip("nested-calls serves an export from torch 2.8")


@by_each_route
@pytest.mark.parametrize("returns_it", [True, False])
def test_a_cache_is_compared_and_saved(via, returns_it):
    need_objects_in_the_result(via, returns_it)
    install()
    report = passed(Decoder(returns_it).eval(), step(3), via=via)
    if "onnx" in via:
        assert names(onnx_runtime.start(report.captured))[1][1:] == ["cache_keys_0_out", "cache_keys_1_out"]


@by_each_route
def test_a_wrong_tensor_in_a_cache_is_found(via):
    need_objects_in_the_result(via)

    class Model(nn.Module):
        def forward(self, x):
            return x + 1, Cache([x, x * (1 if torch.jit.is_tracing() or type(x) is not torch.Tensor else 2)])

    install()
    assert flagged(Model().eval(), r(2, 3), via=via).checks[-1].output == "output[1]['keys'][1]"


@by_each_route
def test_a_number_that_the_model_changes_is_an_input(via):
    def model(x, ring):
        ring.values, ring.place = ring.values + x * ring.place, ring.place + 1
        return x * 2

    install()
    report = passed(model, (r(3), Ring(r(3), 2)), via=via, inputs=[(r(3), Ring(r(3), 9))])
    assert not left_out(report).get("inputs[0]") and report.replay("inputs[0]")[0][1].place == 9
    if "onnx" in via:
        assert names(onnx_runtime.start(report.captured))[0] == ["x", "ring_values", "ring_place"]


def test_a_capture_of_the_users_own_need_not_return_the_cache():
    model = Decoder(returns_it=False).eval().requires_grad_(False)
    x, cache = step(3)
    passed(model, (x, cache), captured=trace(lambda x, a, b: model(x, Cache([a, b])), (x, *cache.keys)))


def test_a_files_outputs_are_matched_by_name():
    file = onnx_runtime.write(Wrapped(lambda x: (x * 2, x * 3)), (r(2),), input_names=["x"], output_names=["b", "a"])
    flagged(lambda x: {"a": x * 2, "b": x * 3}, r(2), captured=file, dynamic={})
    passed(lambda x: {"a": x * 3, "b": x * 2}, r(2), captured=file, dynamic={})
