"""The capture that a user brings, and the one that verify writes."""

import pickle

import pytest
import torch
from torch import nn

from tests.support import Wrapped, agrees, extra, install, load, needs, one_side, script, trace
from tests.verifier.support import by_each_route, flagged, over_steps, passed, r
from torchshims import verify
from torchshims.capture import jit, onnx_runtime

pytestmark = needs("1.4")
SUFFIXES = {"trace": "pt", "onnx": "onnx", "onnx-dynamo": "onnx", "export": "pt2"}


class Masked(nn.Linear):
    def forward(self, x, past=None, mask=None, scale=1.0):
        return super().forward(x) * mask * scale


@by_each_route
def test_what_is_saved_passes_again_and_not_for_another_model(via, tmp_path):
    path, kwargs = tmp_path / f"model.{SUFFIXES[via]}", {"scale": 0.5, "mask": r(2, 3)}
    model, options = Masked(3, 3).eval(), {"kwargs": kwargs, "dynamic": {"x": [0], "mask": [0]}}
    assert f"Saved as {path}" in str(passed(model, r(2, 3), via=via, save=path, **options))
    assert [each.name for each in tmp_path.iterdir()] == [path.name]
    assert passed(model, r(2, 3), captured=str(path), **options).via == via.replace("-dynamo", "")
    assert flagged(Masked(3, 3).eval(), r(2, 3), captured=path, **options).failures[0].variation == "the example"


@by_each_route
def test_report_captured_can_be_given_back(via):
    model = nn.Linear(3, 2).eval()
    report = passed(model, r(2, 3), via=via)
    passed(model, r(2, 3), captured=report.captured)
    assert pickle.loads(pickle.dumps(report)) == report


def test_nothing_is_written_for_a_wrong_model(tmp_path):
    path = tmp_path / "model.pt"
    path.write_text("the last release")
    assert "Nothing was written" in str(flagged(over_steps, r(2, 5), save=path))
    assert path.read_text() == "the last release"


def test_a_saved_model_is_in_its_first_state(tmp_path):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, x):
            return x + self.calls.add_(1)

    report = passed(Counting().eval(), r(2), save=tmp_path / "model.pt")
    for captured in report.captured, load(str(tmp_path / "model.pt")):
        agrees(captured, Counting(), (r(3),))


def test_a_trace_that_cannot_be_saved_passes_only_in_memory(tmp_path):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)

    model = Wrapped(Double.apply).eval()
    assert "checked in memory" in str(passed(model, r(2)))
    assert "capture failed" in flagged(model, r(2), save=tmp_path / "model.pt").summary


@needs("1.11")
@one_side
def test_a_given_onnx_file_is_aimed_at_and_fed_by_name_or_by_order(tmp_path):
    extra("onnxruntime")

    def model(unused, x, y):
        return (x[:, :300] if x.size(1) > 300 else x).sum(1) - y

    install()
    example, path = (torch.tensor([1]), r(2, 5), r(2)), tmp_path / "MODEL.ONNX"
    axes = {"a": [0, 1], "b": [0]}
    path.write_bytes(onnx_runtime.write(Wrapped(model), example, input_names=["n", "a", "b"], dynamic_axes=axes))
    assert "> 300" in flagged(model, example, captured=path).lines[0].code
    assert passed(model, example, captured=path, dynamic={"x": [0], "y": [0]}).opset == onnx_runtime.newest_opset()
    swapped = Wrapped(lambda y, x: model(None, x, y))
    content = onnx_runtime.write(swapped, example[:0:-1], input_names=["y", "x"])
    passed(model, example, captured=content, dynamic={})
    assert "say so with dynamic=" in str(flagged(model, example, captured=content))
    with pytest.raises(ValueError, match="nothing for the ONNX model's input a"):
        verify(over_steps, r(2, 5).double(), captured=path)


@pytest.mark.parametrize("suffix", ["pt", pytest.param("onnx", marks=needs("1.11")), "pt2"])
@pytest.mark.parametrize("content", [None, b"", b"not a model"])
def test_a_missing_or_damaged_file(tmp_path, suffix, content):
    if suffix == "onnx":
        extra("onnxruntime")
    path = tmp_path / f"model.{suffix}"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ValueError, match=path.name):
        verify(over_steps, r(2, 3), captured=path)


def test_a_given_trace_is_left_as_it_was(tmp_path):
    model = nn.BatchNorm1d(3)
    traced = trace(model, r(4, 3))
    jit.function("save")(traced, str(tmp_path / "model.pt"))
    before = traced.running_mean.clone()
    passed(model, r(4, 3), captured=traced)
    passed(model, r(4, 3), captured=tmp_path / "model.pt")
    assert traced.running_mean.equal(before)


@pytest.mark.parametrize("capture", [lambda model: trace(model, r(2, 3)), script])
def test_a_capture_is_not_compared_with_itself(capture):
    with pytest.raises(ValueError, match="captured="):
        verify(capture(nn.Linear(3, 2)), r(2, 3))


@needs("1.11")
def test_the_opset():
    assert "Opset 11" in str(passed(nn.Linear(3, 2).eval(), r(2, 3), via="onnx", opset=11))


@needs("2.8")
def test_the_opset_of_the_default_exporter():
    assert passed(nn.Linear(3, 2).eval(), r(2, 3), via="onnx-dynamo", opset=19).opset == 19
