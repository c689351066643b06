"""What the graph of a branch looks like: no `If` where arithmetic or constants will do."""

import math

import pytest
import torch
import torch.nn.functional as F

import torchshims
from tests import support
from tests.shims.guards import routes
from tests.support import Wrapped, agrees, install, needs, randn, to_onnx, trace
from torchshims.capture import onnx_runtime

pytestmark = support.where_applied("branches")


def padded(x):
    if x.size(2) % 4:
        x = F.pad(x, (0, 4 - x.size(2) % 4), value=1.0)
    return x + 1


def padded_by_one(x):
    return F.pad(x, (0, 1), mode="replicate") if x.size(2) % 2 else x


def padded_and_cropped(x):
    count = x.size(2)
    extra = (4 - count % 4) % 4
    if extra > 0:
        x = F.pad(x, (0, extra))
    x = x.flip(2).cumsum(2)
    if extra > 0:
        x = x[:, :, :count].contiguous()
    return x


def cut_to_a_limit(x):
    return x[:, :, :6] if x.size(2) > 6 else x


def trimmed(x):
    extra = x.size(2) % 4
    return x[:, :, extra // 2 : -(extra - extra // 2)] if extra else x


def resized(x):
    even = math.ceil(x.size(2) / 2) * 2
    return F.interpolate(x, size=even) if even != x.size(2) else x


def padded_on_both_ends(x):
    missing = max(math.ceil(x.size(2) / 4) * 4 - x.size(2), 0)
    return F.pad(x, (missing // 2, missing - missing // 2)) if missing > 0 else x


def padded_inside_an_expression(x):
    return (F.pad(x, (0, 4 - x.size(2) % 4)) if x.size(2) % 4 else x).tanh().sum(1) * 2


def by_another_op(x):
    y = x.tanh() if x.size(2) % 4 else x.relu()
    return y.softmax(1)


NEUTRAL = pytest.mark.parametrize(
    "model", [padded, padded_by_one, padded_and_cropped, cut_to_a_limit, trimmed, resized, padded_on_both_ends]
)
INPUTS = randn((1, 2, 8), (1, 2, 5), (1, 2, 6), (1, 2, 11), (1, 2, 4))


def kinds(traced):
    graph = traced.inlined_graph
    return [node.kind() for node in graph.nodes()]


@NEUTRAL
@pytest.mark.parametrize("example", INPUTS[:2])
def test_a_pad_a_crop_or_a_resize_needs_no_if(model, example):
    install()
    traced = trace(Wrapped(model), example)
    assert "prim::If" not in kinds(traced)
    agrees(traced, model, *INPUTS)
    agrees(routes.onnx(model, example, *INPUTS), model, *INPUTS)


@needs("2.13")
@NEUTRAL
def test_nor_in_an_export(model):
    install()
    program = support.exported(model, INPUTS[1], *INPUTS)
    assert "cond" not in str(program.graph)
    agrees(program.module(), model, *INPUTS)


@pytest.mark.parametrize("model", [padded, padded_and_cropped, cut_to_a_limit, padded_on_both_ends])
def test_a_pad_that_is_proved_idle_needs_no_choice_either(model):
    install()
    found = kinds(trace(Wrapped(model), INPUTS[0]))
    assert "aten::where" not in found[: len(found) if model is not padded_and_cropped else found.index("aten::flip")]


def in_windows(x):
    """The batch comes back as a formula that torch cannot simplify."""
    windows = padded(x).reshape(-1, 4)
    return windows.view(windows.size(0) // math.ceil(x.size(2) / 4), -1) + 1


@needs("2.13")
def test_an_export_takes_a_computed_size_of_one():
    install()
    inputs = randn((2, 1, 10), (1, 1, 10), (1, 1, 8), (3, 1, 13))
    agrees(support.exported(in_windows, *inputs).module(), in_windows, *inputs)


@needs("2.13")
def test_but_not_where_it_is_squeezed():
    def model(x):
        y = in_windows(x).squeeze(0)
        return y.sum(-2) if len(y.shape) > 1 else y * 2

    install()
    inputs = randn((2, 1, 10), (1, 1, 13))
    with pytest.raises(AssertionError, match="Guard failed"):
        support.exported(model, *inputs).module()(*inputs[1])


@needs("2.13")
def test_an_export_gives_up_a_size_whose_formula_grows_too_long():
    def model(x):
        for limit in range(3, 40, 5):
            x = torch.cat([x, x[:, 1:]], 1) if x.size(1) % 7 > limit % 4 else x.flip(1)
            x = x.cumsum(1)
        return x

    install()
    inputs = randn((2, 6), (3, 7))
    program = support.exported(model, *inputs).module()
    agrees(program, model, inputs[0])
    assert "torch would take too long" in routes.refusal(program, inputs[1])


def on_both(x):
    y = x * 2 if x.size(0) > 3 else x + 1
    return y.sin() if y.sum() > 0 else y


def test_a_static_capture_has_an_if_on_data_alone():
    support.extra("onnx")
    install()
    x = torch.ones(2)
    assert [node.op_type for node in to_onnx(Wrapped(on_both), (x,), opset_version=13).graph.node].count("If") == 1
    torchshims.install(static=True)
    traced = trace(Wrapped(on_both), (x,))
    graph = traced.inlined_graph
    assert [node.outputsSize() for node in graph.findAllNodes("prim::If")].count(1) == 1
    agrees(traced, on_both, (x,), (x * -5,))
    routes.refusal(traced, (torch.ones(5),))


def test_a_model_with_no_condition_runs_once_with_its_own_code():
    seen = []

    def model(x):
        seen.append(model.__code__)
        return x.view(x.size(0), -1) if x.dim() > 1 else x

    install()
    trace(model, (torch.ones(2, 3),), check_trace=False)
    assert seen == [model.__code__]


def test_a_trusted_line_keeps_the_examples_side():
    torchshims.install(trust=[f"test_graphs.py:{cut_to_a_limit.__code__.co_firstlineno + 1}"])
    assert trace(cut_to_a_limit, INPUTS[1])(*INPUTS[0]).size(2) == 8


@pytest.mark.parametrize("example", INPUTS[:2])
def test_ops_that_follow_either_side_need_no_if(example):
    install()
    traced = trace(Wrapped(padded_inside_an_expression), example)
    assert "prim::If" not in kinds(traced)
    agrees(traced, padded_inside_an_expression, *INPUTS)


@pytest.mark.parametrize("static", [None, False])
def test_where_pnnx_is_installed_a_trace_gets_an_if_only_on_request(tmp_path, monkeypatch, static):
    (tmp_path / "pnnx.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    torchshims.install(static=static)
    agrees(trace(Wrapped(padded), INPUTS[0]), padded, *INPUTS)
    traced = trace(Wrapped(by_another_op), INPUTS[0])
    if static is None:
        assert "pnnx is installed" in routes.refusal(traced, INPUTS[1])
    else:
        agrees(traced, by_another_op, *INPUTS)


def test_the_test_of_an_if_on_a_size_leads_back_to_the_tensor():
    """By other nodes than `size`, or else pnnx takes the result for a constant."""
    install()
    graph = torch.jit.trace(by_another_op, INPUTS[0]).graph
    reached = list(graph.findNode("prim::If").inputs())
    for value in reached:
        reached += value.node().inputs() if value.node().kind() != "aten::size" else ()
    assert next(graph.inputs()) in reached


@pytest.mark.parametrize("route", ["onnx", pytest.param("default_onnx", marks=needs("2.13"))])
def test_a_side_behind_a_convolution_ends_in_an_identity(route, tmp_path):
    """Without one, OpenCV hands on its own layout."""
    onnx, path = pytest.importorskip("onnx"), str(tmp_path / "model.onnx")
    install()
    model, x = torch.nn.Sequential(torch.nn.Conv1d(2, 2, 1), Wrapped(by_another_op)).eval(), INPUTS[0]
    if route == "onnx":
        (tmp_path / "model.onnx").write_bytes(onnx_runtime.write(model, x, input_names=["x"], dynamic_axes={"x": [2]}))
    else:
        torch.onnx.export(model, x, path, dynamic_shapes=({2: torch.export.Dim.AUTO},))
    (branch,) = [node for node in onnx.load(path).graph.node if node.op_type == "If"]
    assert [each.g.node[-1].op_type for each in branch.attribute] == ["Identity", "Identity"]


@pytest.mark.parametrize("route", ["onnx", pytest.param("default_onnx", marks=needs("2.13"))])
def test_the_result_of_an_if_is_expanded_to_its_own_shape(route, tmp_path):
    """Without that, OpenVINO is silently wrong each time the input grows. `make converters` runs it."""
    onnx, path = pytest.importorskip("onnx"), str(tmp_path / "model.onnx")
    install()
    model, x = torch.nn.Sequential(Wrapped(by_another_op), torch.nn.Conv1d(2, 2, 1)).eval(), INPUTS[0]
    if route == "onnx":
        (tmp_path / "model.onnx").write_bytes(onnx_runtime.write(model, x, input_names=["x"], dynamic_axes={"x": [2]}))
    else:
        program = torch.onnx.export(model, x, dynamic_shapes=({2: torch.export.Dim.AUTO},))
        program.optimize()  # A second time adds nothing.
        program.save(path)
    nodes = onnx.load(path).graph.node
    (branch,) = [node for node in nodes if node.op_type == "If"]
    assert [node.op_type for node in nodes if branch.output[0] in node.input] == ["Shape", "Expand"]


def test_a_resize_in_a_side_has_constant_scales():
    """OpenCV takes no others."""

    def model(x):
        return F.interpolate(x, scale_factor=2.0).tanh() if x.size(2) % 4 else x.relu()

    install()
    agrees(routes.onnx(model, *INPUTS), model, *INPUTS)
    file = to_onnx(Wrapped(model), INPUTS[0], input_names=["x"], dynamic_axes={"x": [2]}, opset_version=13)
    nodes = [
        inner for node in file.graph.node if node.op_type == "If" for side in node.attribute for inner in side.g.node
    ]
    (resize,) = [node for node in nodes if node.op_type == "Resize"]
    assert [node.op_type for node in nodes if resize.input[2] in node.output] == ["Constant"]
