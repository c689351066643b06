"""At default settings a capture is right on another input, or it raises and names the line."""

import numpy as np
import pytest
import torch

import torchshims
from tests.shims.guards import decisions
from tests.shims.guards.routes import default_onnx, exported, guarded, onnx, refusal, saved, traced
from tests.support import Wrapped, agrees, needs, one_side, randn, same, torch_in

pytestmark = needs("1.9")
LOUD = "(?s)torchshims (guard|refuses).*decisions.py"
# Stock torch gets these right, or fails on them, by this route.
NO_FAULT = {saved: ["floor_division", "caught_division"], onnx: ["last_size_after_squeeze", "caught_division"]}


def is_silently_wrong(route, make, example, other):
    torch.manual_seed(0)
    model = make()
    try:
        captured = route(model, (example,), (other,))
        results = [captured(each.clone()) for each in (example, other)]
    except Exception as error:
        return error
    try:
        same(results, [model(each.clone()) for each in (example, other)])
    except AssertionError:
        return True
    return False


@traced
@pytest.mark.parametrize("name", decisions.CASES)
def test_a_decision_is_right_or_loud(route, name, capfd):
    make, (example, other), since = decisions.CASES[name]
    if not torch_in(since):
        pytest.skip(f"for torch {since}")
    if (name, route) == ("deep_copy", onnx) and torch_in("1.10", "1.11"):
        pytest.skip("stock torch crashes the process")
    on_stock = is_silently_wrong(route, make, example, other)
    torchshims.install(strict=True)
    outcome = is_silently_wrong(route, make, example, other)
    assert outcome is not True
    if isinstance(outcome, Exception) and not isinstance(on_stock, Exception):
        with pytest.raises(type(outcome), match=LOUD):
            raise outcome
        if "refuses" not in str(outcome):
            model = make()
            agrees(route(model, (example,), (other,)), model, (example,))
    assert on_stock or name in NO_FAULT[route]


@pytest.mark.parametrize("name", ["deep_copy", "shallow_copy", "assigned_data", "written_constant", "type_of_a_size"])
def test_these_are_right(name):
    make, (example, other), _ = decisions.CASES[name]
    torchshims.install(strict=True)
    agrees(saved(make(), (example,)), make(), (other,), (example,))


def test_a_rank_or_a_dtype_keeps_its_side():
    def model(x):
        if x.dim() == 1:
            x = x[None]
        return x.sum(0).clamp(max=1) if x.dtype in (torch.float16, torch.int64) else x.sum(0)

    example, alike, unlike = randn((2, 3), (2, 3, 4), 3)
    assert "x.dim() == 1" in guarded(saved, model, example, alike, unlike)
    assert "x.dtype in" in guarded(saved, model, example, (alike[0].double(),), (example[0].long(),))


@needs("2.6")
@pytest.mark.parametrize("route", [exported, default_onnx])
@pytest.mark.parametrize(
    "model, rows",
    [
        (lambda x: x - x.mean(0) if len(x) > 1 else x, 1),
        (lambda x: x.mean(0) if x.size(0) > 0 else x.new_zeros(4), 0),
        (lambda x: x.new_zeros(4) if x.numel() == 0 else x.mean(0), 0),
        (lambda x: x.mean(0) if x.size(0) else x.new_zeros(4), 0),
    ],
)
@one_side
def test_an_export_checks_the_sizes_that_torch_takes_for_granted(route, model, rows):
    assert "test_never_silent.py" in guarded(route, model, *randn((4, 4), (6, 4), (rows, 4)))


@needs("2.6")
def test_axes_that_the_default_onnx_exporter_takes_for_equal():
    example, alike, unlike = [(torch.randn(m, 4), torch.randn(n, 4)) for m, n in [(4, 4), (3, 3), (4, 1)]]
    guarded(default_onnx, lambda x, y: (x + y).view(y.size(0), -1), example, alike, unlike)
    guarded(default_onnx, lambda x, y: (x + y).view(y.size(0), -1), example, example, unlike)  # One axis is fixed.
    agrees(default_onnx(torch.add, example, alike), torch.add, unlike)  # No size is read here.


@pytest.mark.parametrize("opset", [7, 9, 10])
@pytest.mark.parametrize(
    "model",
    [
        lambda x: x * 2 if x.size(0) != 4 else x,
        lambda x: (x * 2 if x.sum() == 3 else x).long(),
        lambda x: x * float(x.numpy().sum()),
    ],
)
@one_side
def test_an_old_opset(model, opset):
    torchshims.install(strict=True)
    example, other = (torch.ones(3),), (torch.ones(4),)
    if opset < 9 and 3 in model.__code__.co_consts:  # Floats cannot be equal there, nor NaN.
        with pytest.raises(NotImplementedError, match="(?s)refuses.*test_never_silent.py.*opset 7"):
            onnx(model, example, other, opset=opset)
        return
    captured = onnx(model, example, other, opset=opset)
    agrees(captured, model, example)
    assert "test_never_silent.py" in refusal(captured, other)


@needs("2.8")
def test_axes_with_one_name_need_no_guard():
    model, example = Wrapped(lambda x, y: (x + y).view(y.size(0), -1)).eval(), (torch.ones(4, 4), torch.zeros(4, 4))
    torchshims.install(strict=True)
    for names, has_guard in ("aa", False), ("ab", True):
        shapes = (tuple({0: name} for name in names),)
        file = torch.onnx.export(model, example, dynamo=True, dynamic_shapes=shapes, verbose=False).model_proto
        assert any("guard" in node.name for node in file.graph.node) == has_guard


def test_a_value_that_another_function_loads_is_not_merely_saved(tmp_path):
    file = str(tmp_path / "total.npy")

    def loaded():
        return float(np.load(file))

    def model(x):
        np.save(file, x.sum().numpy())
        return x * loaded()

    assert "np.save" in guarded(saved, model, (torch.ones(2),), (torch.ones(2),), (torch.ones(3),))


@one_side
@needs("2.6")
@pytest.mark.parametrize("route", [exported, default_onnx])
def test_a_size_that_is_at_most_two_may_be_one(route):
    def model(x):
        return torch.nn.functional.pad(x, (0, 4 - x.size(0)), value=1.0) if x.size(0) <= 2 else x

    assert "x.size(0) <= 2" in guarded(route, model, *randn(2, 1, 3))


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.sum(x.size(0) // 2 % 2),
        pytest.param(lambda x: x.mean(len(x) // 2 % 2), marks=needs("2.13")),
        lambda x: x * ((x.size(0) > 3) + (x.size(0) > 1)),
    ],
)
def test_sizes_as_axes_and_tests_as_numbers(model):
    torchshims.install(strict=True)
    example, other = randn((4, 3), (2, 3))
    captured = saved(model, example)
    agrees(captured, model, example)
    if torch_in("1.11"):
        agrees(captured, model, other)


@needs("2.8")
@pytest.mark.parametrize("route", [exported, default_onnx])
@one_side
def test_the_winner_of_a_max_with_a_key(route):
    def model(x):
        return x * min(x.shape, key=lambda size: -size)

    torchshims.install(strict=True)
    example, alike, unlike = randn((3, 2), (5, 3), (3, 4))
    captured = route(model, example, alike, unlike)
    agrees(captured, model, example)
    with pytest.raises(Exception, match="torchshims guard|Guard failed|Expected input"):
        captured(*unlike)
