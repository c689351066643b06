"""The forms of a guard that converters need. `make converters` tries them on the real ones."""

import sys

import pytest
import torch

import torchshims
from tests.shims.guards.routes import refusal, saved
from tests.shims.guards.test_traced import aligned
from tests.support import Wrapped, agrees, needs, one_side, randn, to_default_onnx, to_onnx
from torchshims.capture import onnx_runtime

pytestmark = needs("1.9")

EXAMPLE, ALIKE, UNLIKE = randn((2, 13), (2, 19), (2, 16))


def old_file(model, axes=(1,)):
    return to_onnx(Wrapped(model), EXAMPLE, opset_version=12, input_names=["input0"], dynamic_axes={"input0": [*axes]})


def new_file(model):
    return to_default_onnx(model, EXAMPLE, ALIKE)


both = pytest.mark.parametrize("export", [old_file, pytest.param(new_file, marks=needs("2.8"), id="default_onnx")])


def guards_in(file):
    return [node for node in file.graph.node if "torchshims guard" in node.name]


def unchecked(file):
    """The file as a runtime has it that reads past the end of a table, where it finds a 0."""
    assert guards_in(file)
    for node in guards_in(file):
        index = node.input[1]
        node.op_type, node.input[0] = "Sub", index
        del node.attribute[:]
    return onnx_runtime.Session(file.SerializeToString(), ["input0"])


@both
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@one_side
def test_a_float_is_all_nan_where_no_index_is_checked(export, dtype):
    def model(x):
        return aligned(x).to(getattr(torch, dtype)), x.max().to(getattr(torch, dtype))

    torchshims.install(guards=True, strict=True)
    captured = unchecked(export(model))
    assert not any(each.isnan().any() for each in captured(*ALIKE))
    assert all(each.isnan().all() for each in captured(*UNLIKE))


@both
@pytest.mark.parametrize("dtype", ["int64", "uint8", "bool"])
@one_side
def test_any_other_output_is_an_error_there(export, dtype):
    def model(x):
        return (aligned(x).abs() * 20).to(getattr(torch, dtype))

    torchshims.install(guards=True, strict=True)
    captured = unchecked(export(model))
    agrees(captured, model, ALIKE)
    with pytest.raises(Exception, match="Reshape"):
        captured(*UNLIKE)


@both
@pytest.mark.parametrize(
    "model", [lambda x: x * 2 if x.size(1) % 8 == 5 else x, lambda x: x + 1 if x.size(1) != 16 else -x]
)
@one_side
def test_sizes_are_compared_without_equal(export, model):
    torchshims.install(guards=True, strict=True)
    file = export(model)
    assert "Equal" not in [node.op_type for node in file.graph.node]
    captured = onnx_runtime.Session(file.SerializeToString(), ["input0"])
    agrees(captured, model, EXAMPLE)
    refusal(captured, UNLIKE)


@one_side
def test_a_condition_that_the_files_shapes_settle_adds_nothing():
    torchshims.install()
    before = [old_file(aligned, axes) for axes in ([], [0])]
    torchshims.install(guards=True)
    assert [old_file(aligned, axes) for axes in ([], [0])] == before
    assert guards_in(old_file(aligned, [1])) and guards_in(old_file(lambda x: aligned(x.t()), [0]))


@pytest.mark.parametrize("model", [lambda x: aligned(x[:, x[0] > 0]), lambda x: x * 2 if x.sum() > 0 else -x])
@one_side
def test_a_condition_on_values_stays_with_no_dynamic_axis(model):
    torchshims.install(guards=True)
    assert guards_in(old_file(model, []))


@one_side
def test_a_trace_raises_after_its_last_op_where_core_ml_is_installed(tmp_path, monkeypatch):
    def last_node():
        captured = saved(aligned, EXAMPLE)
        agrees(captured, aligned, ALIKE)
        assert "% 8" in refusal(captured, UNLIKE)
        return list(captured.inlined_graph.nodes())[-1].kind()

    torchshims.install(guards=True)
    assert last_node() == "aten::mean"
    (tmp_path / "coremltools.py").write_text("raise ImportError('it is only to be found')")
    monkeypatch.syspath_prepend(tmp_path)
    assert last_node() == "prim::If" and "coremltools" not in sys.modules


@one_side
def test_the_ops_of_a_test_come_last_too_unless_its_tensor_is_written_to():
    def model(x):
        y = x + 1
        z = x * 2 if x.fmod(2).sum() > 0 and y.cosh().sum() > 0 else x
        return y.zero_() + z.relu()

    torchshims.install(guards=True, static=True)
    captured = saved(model, (torch.ones(3),))
    kinds = [node.kind() for node in captured.inlined_graph.nodes()]
    assert (
        kinds.index("aten::cosh") < kinds.index("aten::zero_") < kinds.index("aten::relu") < kinds.index("aten::fmod")
    )
    agrees(captured, model, (torch.ones(5),))
    refusal(captured, (-torch.ones(3),))
