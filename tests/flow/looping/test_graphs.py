"""What the graph of a loop looks like, and when a loop stays unrolled."""

import pytest
import torch
from torch import nn

import torchshims
from tests import support
from tests.flow.looping import forms
from tests.shims.guards import routes
from tests.support import Wrapped, agrees, install, needs, randn, to_onnx, trace

pytestmark = support.where_applied("loops")

SHORT, LONG = randn((2, 3, 3), (2, 40, 3))
DYNAMIC = dict(input_names=["x"], dynamic_axes={"x": [1]}, opset_version=11)


def collects(x):
    state, seen = x[:, 0], []
    for step in range(x.size(1)):
        state = state * 0.5 + x[:, step]
        seen.append(state)
    return torch.stack(seen, 1)


def kinds(graph):
    """Those of an ONNX graph's nodes, at any depth."""
    inner = (kind for node in graph.node for each in node.attribute if each.g.node for kind in kinds(each.g))
    return [*(node.op_type for node in graph.node), *inner]


def loops_in(traced):
    return len(traced.inlined_graph.findAllNodes("prim::Loop"))


def test_the_file_does_not_grow_with_the_steps():
    install()
    assert len({trace(Wrapped(collects), each).code for each in (SHORT, LONG)}) == 1
    short, long = (kinds(to_onnx(Wrapped(collects), each, **DYNAMIC).graph) for each in (SHORT, LONG))
    assert short == long and short.count("Loop") == 1


@pytest.mark.parametrize("model", [collects, forms.slices_of_one_step, forms.state_that_starts_as_none])
def test_a_list_is_a_scan_output_in_onnx(model):
    """A sequence would take quadratic time."""
    install()
    found = kinds(to_onnx(Wrapped(model), SHORT, **DYNAMIC).graph)
    assert "Loop" in found and not any("Sequence" in kind for kind in found)


@needs("2.13")
def test_and_in_default_onnx():
    install()
    graph = support.to_default_onnx(collects, SHORT, LONG).graph
    (loop,) = [node for node in graph.node if node.op_type == "Loop"]
    assert "ScatterND" not in kinds(loop.attribute[0].g)


def test_a_loop_over_layers_stays_unrolled():
    class Model(nn.Sequential):
        def forward(self, x):
            for place in range(len(self)):
                x = self[place](x)
                if x.abs().max() < 0.01:
                    break
            return collects(x)

    install()
    model = Model(*(nn.Linear(3, 3) for _ in range(3)))
    traced = trace(model, SHORT)
    assert loops_in(traced) == 1
    agrees(traced, model, LONG)


@pytest.mark.parametrize("guards", [True, False])
def test_a_static_trace_stays_unrolled(guards):
    torchshims.install(static=True, guards=guards)
    traced = trace(Wrapped(collects), SHORT)
    assert not loops_in(traced)
    routes.refusal(traced, LONG)


@pytest.mark.parametrize(
    "options", [{"opset_version": 11}, {**DYNAMIC, "dynamic_axes": {"x": [0]}}], ids=["none", "other"]
)
def test_so_does_an_axis_that_is_not_dynamic(options):
    install()
    assert "Loop" not in kinds(to_onnx(Wrapped(collects), SHORT, **options).graph)


def test_a_trusted_line_stays_unrolled_and_unchecked():
    torchshims.install(trust=[f"test_graphs.py:{collects.__code__.co_firstlineno + 2}"])
    assert trace(collects, SHORT)(*LONG).size(1) == 3


def test_an_old_opset_gets_a_guard():
    install()
    captured = routes.onnx(collects, SHORT, LONG, opset=10)
    assert "The loop stays unrolled, since that needs opset 11" in routes.refusal(captured, LONG)


def test_where_pnnx_is_installed_a_trace_gets_a_guard(tmp_path, monkeypatch):
    (tmp_path / "pnnx.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    install()
    assert "pnnx is installed" in routes.refusal(trace(collects, SHORT), LONG)


@routes.traced
def test_a_check_holds_in_every_step(route):
    install()
    x = torch.ones(2, 6, 3)
    x[0, 4, 0] = 5000
    x[0, 5, 0] = -5000
    assert "The model itself rejects" in routes.refusal(route(forms.checks_each_step, SHORT, (x,)), (x,))


def test_a_squeeze_that_keeps_its_axis_is_guarded_in_onnx():
    def model(x):
        return torch.stack([x[step].squeeze(0) for step in range(x.size(0))]).transpose(0, 2)

    install()
    inputs = randn((2, 3, 4), (5, 2, 4), (2, 1, 4))
    captured = routes.onnx(model, *inputs)
    agrees(captured, model, *inputs[:2])
    with pytest.raises(Exception, match="rank after a squeeze"):
        captured(*inputs[2])


@pytest.mark.parametrize("via", ["trace", "onnx", pytest.param("export", marks=needs("2.13"))])
def test_verify_tries_fewer_steps_more_and_one(via):
    support.extra("onnxruntime")
    install()
    report = torchshims.verify(collects, torch.randn(2, 5, 3), via=via)
    assert report.ok and not report.conditions and "loops" in {each.shim for each in report.repairs}, str(report)
    assert {f"axis 1 of x: 5 -> {count}" for count in (1, 2, 10)} <= {check.variation for check in report.checks}
