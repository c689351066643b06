import json
import logging
import math
import sys
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchshims
from tests.shims.guards.routes import onnx, refusal, saved, traced
from tests.support import Wrapped, agrees, needs, randn, reloaded, run, states, to_onnx, trace, where_applied

pytestmark = where_applied("static")

MODELS = {
    "a size": lambda x: F.interpolate(x, size=(int(x.size(2) * 0.5), math.ceil(x.size(3) / 3))),
    "a float": lambda x: x / math.sqrt(x.size(3)),
    "a float, rounded": lambda x: x[..., : int(x.size(3) * 0.7)],
    "a length": lambda x: x[0, 0].t()[: len(x[0, 0].t()) - 2] + x.sum(),
    "a tensor of sizes": lambda x: x * torch.tensor([x.size(2), x.size(3)]).sum(),
    "a kernel": lambda x: F.max_pool2d(x, int(x.size(3) / 3)),
    "a stride": lambda x: F.conv2d(x, torch.ones(1, 2, 1, 1), stride=int(x.size(3) / 3)),
    "a scale factor": lambda x: F.interpolate(x, scale_factor=18 / x.size(3)),
    "round": lambda x: x[..., : round(x.size(3) * 0.5)],
}
EXAMPLE, ANOTHER_BATCH, WIDER = randn((1, 2, 8, 9), (3, 2, 8, 9), (1, 2, 8, 18))


def needed_ops(captured):
    """Those that the outputs are computed by, which are all that a converter translates."""
    graph = captured.inlined_graph
    kinds, pending = set(), list(graph.outputs())
    while pending:
        node = pending.pop().node()
        kinds.add(node.kind())
        pending += list(node.inputs())
    return kinds


def is_static():
    return "aten::size" not in needed_ops(trace(MODELS["a size"], EXAMPLE))


@pytest.fixture
def imported(monkeypatch):
    """Only the name of a converter's module is looked at. `make converters` runs the real ones."""
    return lambda name: monkeypatch.setitem(sys.modules, name, types.ModuleType(name))


@pytest.mark.parametrize("name", MODELS)
def test_sizes_are_constants_and_guarded_until_undo(name):
    model = MODELS[name]
    torchshims.install(static=True, strict=True)
    captured = saved(model, EXAMPLE)
    assert "aten::size" not in needed_ops(captured)
    agrees(captured, model, EXAMPLE, ANOTHER_BATCH)
    error = refusal(captured, WIDER)
    assert f"test_static.py:{model.__code__.co_firstlineno} " in error and "static=False" in error
    torchshims.uninstall()
    torchshims.install()
    agrees(saved(model, EXAMPLE), model, WIDER)


def test_stock_torch_is_silently_wrong():
    with pytest.raises(AssertionError):
        agrees(saved(MODELS["a size"], EXAMPLE), MODELS["a size"], WIDER)


@pytest.mark.parametrize("name", ["a size", "a float", "a tensor of sizes"])
def test_onnx_with_dynamic_axes(name):
    torchshims.install(static=True, strict=True)
    captured = onnx(MODELS[name], EXAMPLE, ANOTHER_BATCH, WIDER)
    agrees(captured, MODELS[name], EXAMPLE, ANOTHER_BATCH)
    assert "static=False" in refusal(captured, WIDER)


@traced
def test_a_crash_is_still_repaired(route):
    def model(x):
        assert isinstance(x.size(3), int)
        return x.sum(3, keepdim=x.size(3) > 1) / x.size(3) * x.gt(0).eq(False)

    torchshims.install(static=True, strict=True)
    captured = route(model, EXAMPLE, WIDER)
    agrees(captured, model, EXAMPLE)
    refusal(captured, WIDER)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.view(x.size(0), -1),
        lambda x: x * 2 if len(x) > 0 and len(x) == x.size(0) else x,
        lambda x: x[..., : min(x.size(3), 99)],
        lambda x: x.reshape(x.size(0) * int(x.size(1) / 2), -1),
        lambda x: x.reshape(x.size(0) * int(math.sqrt(x.size(2))), -1),
        lambda x: x / torch.tensor(x.size(0)),
        lambda x: x[..., : int(x.size(3) / 20) + 2],
    ],
)
def test_what_stock_gets_right_on_other_sizes_is_not_refused(model):
    torchshims.install(static=True, strict=True)
    agrees(saved(model, EXAMPLE), model, ANOTHER_BATCH, WIDER)


def test_the_size_that_has_won_stays_and_is_guarded():
    def model(x):
        return x[..., : min(x.size(3), 12)]

    torchshims.install(static=True, strict=True)
    captured = saved(model, EXAMPLE)
    assert "aten::min" not in needed_ops(captured)
    agrees(captured, model, *randn((1, 2, 8, 11)))
    assert "the same operand wins" in refusal(captured, WIDER)


def test_a_child_module_returns_its_result_alone(imported):
    imported("pnnx")
    torchshims.install(strict=True)
    captured = reloaded(trace(nn.Sequential(Wrapped(MODELS["a size"])), EXAMPLE))
    agrees(getattr(captured, "0"), MODELS["a size"], EXAMPLE)


@traced
def test_a_count_of_chunks_is_guarded_in_any_trace(route):
    def model(x):
        return x.chunk(len(x) + 1, 3)[0]

    torchshims.install(strict=True)
    captured = route(model, EXAMPLE, ANOTHER_BATCH, WIDER)
    agrees(captured, model, WIDER)
    assert "is static" not in refusal(captured, ANOTHER_BATCH).partition("assumed")[2]


def test_the_value_is_pythons_where_stocks_is_not():
    torchshims.install(static=True, strict=True)
    agrees(saved(MODELS["a float, rounded"], *randn((1, 90, 1, 90))), MODELS["a float, rounded"], *randn((1, 1, 1, 90)))


@needs("1.11")
def test_a_device_is_constant_and_guarded():
    def model(x):
        return torch.ones(2, device=x.device)

    torchshims.install(static=True, strict=True)
    captured = saved(model, EXAMPLE)
    assert "prim::device" not in needed_ops(captured)
    agrees(captured, model, WIDER)
    assert "on the device cpu" in refusal(captured, (torch.empty(1, device="meta"),))


def test_a_model_with_nothing_to_fix_keeps_stocks_graph():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Flatten()).eval()
    before = trace(model, EXAMPLE).code, to_onnx(model, EXAMPLE)
    torchshims.install(static=True, strict=True)
    assert (trace(model, EXAMPLE).code, to_onnx(model, EXAMPLE)) == before


@pytest.mark.parametrize("name", ["coremltools", "pnnx"])
def test_an_imported_converter_chooses_it_and_false_overrides_that(name, imported, caplog):
    torchshims.install()
    assert not is_static()
    imported(name)
    with caplog.at_level(logging.DEBUG, "torchshims"):
        assert is_static()
    assert caplog.messages.count(f"the capture is static, since {name} is imported") == 1
    torchshims.install(static=False)
    assert not is_static()


def test_openvino_gets_constant_options_and_sizes_that_follow(imported):
    imported("openvino")
    torchshims.install(strict=True)
    for name in "a size", "a float", "a tensor of sizes":
        agrees(saved(MODELS[name], EXAMPLE), MODELS[name], WIDER)
    for name in "a kernel", "a stride", "a scale factor", "a float, rounded":
        captured = saved(MODELS[name], EXAMPLE)
        agrees(captured, MODELS[name], EXAMPLE, ANOTHER_BATCH)
        assert "openvino is imported" in refusal(captured, WIDER)
        graph = captured.inlined_graph
        for branch in graph.findAllNodes("prim::If"):  # as that converter does
            branch.destroy()
        next(graph.inputs()).replaceAllUsesWith(list(graph.inputs())[1])
        graph.eraseInput(0)
        assert torch._C._create_function_from_graph("converted", graph)(*WIDER).isnan().all()


@pytest.mark.parametrize("name", ["a size", "a float", "a tensor of sizes", "a scale factor"])
def test_an_onnx_export_with_no_dynamic_axis_needs_no_guard(name, caplog):
    def kinds():
        return [node.op_type for node in to_onnx(Wrapped(MODELS[name]), EXAMPLE, opset_version=11).graph.node]

    torchshims.install(guards=True, strict=True)
    with caplog.at_level(logging.DEBUG, "torchshims"):
        assert not {"Gather", "Less"}.intersection(kinds())
    assert caplog.messages.count("the capture is static, since the export has no dynamic axis") == 1


def test_false_overrides_that_too(caplog):
    torchshims.install(static=False)
    with caplog.at_level(logging.DEBUG, "torchshims"):
        to_onnx(Wrapped(MODELS["a float"]), EXAMPLE, opset_version=11)
    assert "size-math acted" in caplog.text and "is static" not in caplog.text


@needs("2.8")
def test_an_export_is_static_only_with_no_dynamic_axis(caplog):
    torchshims.install(static=True, strict=True)
    model, shapes = Wrapped(MODELS["a float"]), (({3: torch.export.Dim.AUTO},),)
    with caplog.at_level(logging.DEBUG, "torchshims"):
        agrees(torch.export.export(model, EXAMPLE, dynamic_shapes=shapes, strict=False).module(), model, WIDER)
        assert "is static" not in caplog.text
        torch.export.export(model, EXAMPLE, strict=False)
        assert "is static, since the export has no dynamic axis" in caplog.text


@pytest.mark.parametrize(
    "value, alone, with_converter",
    [("1", True, True), (' "Yes" ', True, True), ("OFF", False, False), ("", False, True), ("auto", False, True)],
)
def test_the_variable(value, alone, with_converter, imported, monkeypatch):
    monkeypatch.setenv("TORCHSHIMS_STATIC", value)
    torchshims.install()
    assert is_static() == alone
    imported("pnnx")
    assert is_static() == with_converter


def test_bad_settings(monkeypatch):
    with pytest.raises(TypeError, match="static= takes True, False or None, not 'false'"):
        torchshims.install(static="false")
    monkeypatch.setenv("TORCHSHIMS_STATIC", "ture")
    with pytest.warns(torchshims.ShimWarning, match="TORCHSHIMS_STATIC='ture'"):
        torchshims.install()
    assert not is_static()


def test_an_argument_wins_over_the_variable_and_outlasts_other_calls(monkeypatch):
    monkeypatch.setenv("TORCHSHIMS_STATIC", "0")
    torchshims.install(only="size-builtins,size-math", static=True)
    torchshims.install(only="pad-length")
    assert states()["static"] == "applied" and is_static()


def test_without_the_shim_no_trace_is_static(imported):
    imported("pnnx")
    torchshims.install(skip="static")
    assert not is_static()


def test_run():
    code = "import json, torchshims.core.installer as installer; print(json.dumps(installer.static))"
    ours = sys.executable, "-m", "torchshims", "run"
    assert json.loads(run(*ours, "--static", "--", sys.executable, "-c", code).stdout) is True
