"""The log and verify's report name the shims that acted, with their lines."""

import inspect
import json
import logging
import sys

import pytest
import torch
from torch import nn

import torchshims
from tests.support import extra, in_threads, install, needs, python, trace
from torchshims.cli import probes
from torchshims.shims.table import with_guards

# These two give torch a missing name, and are not there when it is used.
UNSEEN = {"jit-names", "fx-variable"}


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "torchshims")
    install()
    return lambda: [(each.shim, each.place) for each in caplog.records if hasattr(each, "shim")]


def line(function, offset):
    return inspect.getsourcelines(function)[1] + offset


class Numbers(nn.Module):
    def forward(self, x):
        y = x * 2
        return y / len(x)


class Flags(nn.Module):
    def forward(self, x):
        y = x.gt(0)
        return y.eq(False)


class Cast(nn.Module):
    def forward(self, x):
        y = x * 2
        return y.bool()


class Permuted(nn.Module):
    def forward(self, x):
        y = x * 2
        return y.permute(-1, 0)


class Floored(nn.Module):
    def forward(self, x):
        y = x * 2
        return y[: round(x.size(0) * 0.5)] * 2


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 3), nn.AdaptiveAvgPool2d(2))

    def forward(self, x):
        y = self.layers(x[None])
        y += 1
        return y.view(y.size(0), -1)


@pytest.mark.parametrize(
    "kind, via, shim",
    [
        pytest.param(Numbers, "trace", "size-builtins", marks=needs("1.8")),
        pytest.param(Flags, "trace", "bool-trace", marks=needs("1.9")),
        pytest.param(Cast, "script", "script-casts", marks=needs("1.8")),
        pytest.param(Numbers, "fx", "fx-builtins", marks=needs("1.8")),
        pytest.param(Permuted, "onnx", "onnx-ops", marks=needs("1.11")),
        pytest.param(Numbers, "export", "export-numbers", marks=needs("2.6")),
        pytest.param(Floored, "onnx-dynamo", "export-arithmetic", marks=needs("2.8")),
    ],
)
def test_the_report_has_the_shim_and_its_line(kind, via, shim):
    if "onnx" in via:
        extra("onnxruntime")
    install()
    report = torchshims.verify(kind().eval(), torch.randn(8, 3), via=via, dynamic={"x": [0]})
    lines = [line(kind, 3), *[line(kind, 2)] * (sys.version_info[:2] == (3, 10))]  # there torch's tracer may miscount
    assert any({"shim": shim, "file": __file__, "line": each} in report.to_dict()["repairs"] for each in lines)
    assert shim in str(report).partition("Shims that acted: ")[2]


@needs("1.8")
@pytest.mark.parametrize("via", ["trace", "script", "fx", pytest.param("export", marks=needs("2.8"))])
def test_a_model_that_needs_no_repair_has_none(log, via):
    report = torchshims.verify(Plain().eval(), torch.randn(4, 3), via=via, dynamic={})
    assert report.ok and not report.repairs and not log() and "acted" not in str(report)


@pytest.mark.parametrize("name", [name for name in with_guards() if name not in UNSEEN])
def test_each_shim_tells_of_its_repair(log, name):
    shim = with_guards()[name]
    if not shim.covers(torch.__version__):
        pytest.skip("not needed here")
    torchshims.install(guards=name == "guards")
    if probes.attempt(shim.probe)["result"] == "unavailable":
        pytest.skip("the probe cannot run here")
    assert name in dict(log())


@needs("1.8")
def test_a_line_is_told_once_although_the_trace_is_checked(log, caplog):
    trace(Numbers(), (torch.ones(2),))
    assert log() == [("size-builtins", f"{__file__}:{line(Numbers, 3)}")]
    assert caplog.messages == [f"size-builtins acted at {__file__}:{line(Numbers, 3)}"]


@needs("1.8")
def test_a_number_that_is_fixed_after_all_is_no_repair(log):
    trace(lambda x: x * {2: 5}[len(x)], (torch.ones(2),))
    assert [shim for shim, _ in log()] == ["guards"]


@needs("1.8")
def test_an_attempt_that_is_dropped_tells_only_that(log, caplog):
    with pytest.warns(torchshims.ShimWarning, match="without tensor-item"):
        trace(lambda x: x * len(json.dumps(x.sum().item())), (torch.ones(2),), check_trace=False)
    assert [shim for shim, _ in log()] == ["guards"]
    assert caplog.messages[:-1] == ["the capture is made again, since a number was followed"]


@needs("1.8")
def test_a_report_leaves_out_other_threads():
    def model(x):
        if torch._C._get_tracing_state():
            in_threads(lambda: trace(Numbers(), (torch.ones(2),)))
        return x * 2

    install()
    assert not torchshims.verify(model, torch.ones(2)).repairs


def test_the_log_is_silent_unless_asked_for():
    code = """
    import logging, torch, torchshims
    torchshims.install()
    logging.basicConfig(level=logging.{})
    torch.jit.trace(lambda x: x.new(x.size(0)).zero_(), torch.ones(2))
    """
    assert "DEBUG:torchshims:legacy-tensors acted at <string>:6" in python(code.format("DEBUG")).stderr
    assert "acted" not in python(code.format("INFO")).stderr
