"""What is right on stock torch is not refused, needs no other input, and runs once."""

import pytest
import torch
from torch import nn

import torchshims
from tests.shims.guards import harmless
from tests.shims.guards.routes import default_onnx, exported, refusal, saved, traced
from tests.support import Wrapped, agrees, extra, needs, one_side, python, randn, to_onnx, trace
from torchshims.capture import onnx_runtime

pytestmark = needs("1.9")


def holds(route, name):
    make, (example, *others) = harmless.CASES[name]
    rejected = harmless.REJECTED.get(name)
    torchshims.install(strict=True)
    model = make()
    captured = route(model, example, *others, rejected or example)
    agrees(captured, model, example, *others)
    return rejected and (captured, rejected)


@traced
@pytest.mark.parametrize("name", harmless.CASES)
def test_no_false_alarm(route, name, capfd):
    checked = holds(route, name)
    assert not checked or "itself rejects" in refusal(*checked)


@needs("2.6")
@pytest.mark.parametrize("route", [exported, default_onnx])
@pytest.mark.parametrize(
    "name", ["only_warns", "first_of_three", "among", "nested", "both", "conditional_check_of_data"]
)
def test_no_false_alarm_in_an_export(route, name):
    checked = holds(route, name)
    assert not checked or "itself rejects" in refusal(*checked)


@needs("2.6")
@pytest.mark.parametrize("route", [exported, default_onnx])
def test_an_export_may_log_what_it_has_no_value_for(route):
    def model(x):
        harmless.log.debug(f"{len(x)} rows, of mean {x.mean():.3f} and sum {x.sum().item():.1f}")
        return x * 2

    torchshims.install(strict=True)
    example, other = randn((4, 4), (6, 4))
    agrees(route(model, example, other), model, other)


def test_printing_needs_no_source():
    code = """
        import logging, torch, torchshims
        def model(x):
            print(f"{x.sum():.2f}")
            logging.getLogger("model").debug("%d", len(x))
            logging.debug(f"{len(x)}")
            return x * 2
        torchshims.install()
        print(torch.jit._trace.trace(model, torch.ones(2))(torch.ones(3)))
    """
    assert "tensor([2., 2., 2.])" in python(code).stdout


@one_side
def test_source_that_has_changed_is_not_believed(tmp_path):
    file, space = tmp_path / "moved.py", {"torch": torch}
    exec(compile("def model(x):\n    x = x * 2 if x.sum() > 0 else x\n    return x\n", str(file), "exec"), space)
    file.write_text("def model(x):\n    print(1)\n    x = x * 2 if x.sum() > 0 else x\n    return x\n")
    torchshims.install(strict=True)
    assert "moved.py:2" in refusal(saved(space["model"], (torch.ones(2),)), (-torch.ones(2),))


class Checks(nn.Module):
    def __init__(self, test):
        super().__init__()
        self.test = test

    def forward(self, x, lengths):
        print("run")
        if self.test(x, lengths):
            raise ValueError
        return x * 2


@pytest.mark.parametrize(
    "test, is_kept",
    [
        (lambda x, lengths: x.sum() > 100, True),
        (lambda x, lengths: lengths.max() > x.size(1), False),
        (lambda x, lengths: x.exp().igamma(x.exp()).sum() > 100, False),
    ],
)
def test_a_check_costs_no_input_no_name_and_no_run(test, is_kept, capsys):
    example = torch.ones(2, 3), torch.tensor([1, 2])
    on_stock = to_onnx(Checks(test), example)
    torchshims.install(strict=True)
    capsys.readouterr()
    file = to_onnx(Checks(test), example)
    assert capsys.readouterr().out.splitlines().count("run") == 1  # torch 2.0 prints a banner too.
    assert [each.name for each in file.graph.input] == [each.name for each in on_stock.graph.input]
    assert any("guard" in node.name for node in file.graph.node) == is_kept


TESTS = {
    "isnan": lambda t: torch.isnan(t).any(),
    "isinf": lambda t: torch.isinf(t).any(),
    "isfinite": lambda t: ~torch.isfinite(t).all(),
    "max": lambda t: t.max() > 9,
    "min": lambda t: t.min() < 0,
    "less": lambda t: (t < 0).any(),
    "at_least": lambda t: ~(t >= 0).all(),
    "equal": lambda t: (t == 7).any(),
    "itself": lambda t: (t != t).any(),
    "sum": lambda t: t.sum() > 99,
    "abs": lambda t: t.abs().max() > 9,
    "argmax": lambda t: t.argmax() > 9,
    "any": lambda t: t.any() == 0,
}


@pytest.mark.parametrize("dtype", "bool uint8 int8 int16 int32 int64 float16 float64".split())
def test_a_check_of_any_dtype_leaves_a_file_that_loads(dtype, capfd):
    extra("onnxruntime")
    torchshims.install(strict=True)
    x, t, failures = torch.ones(2), torch.ones(3, dtype=getattr(torch, dtype)), {}
    for name, test in TESTS.items():
        try:
            test(t)
        except RuntimeError:  # Eager has no such op.
            continue
        checks = Checks(lambda x, t, test=test: test(t))
        model = Wrapped(lambda x, t, checks=checks: checks(x, t) + t.float().sum())
        try:
            agrees(onnx_runtime.export(model, (x, t)), model, (x, t))
        except Exception as error:
            failures[name] = str(error)[-150:]
    assert not failures


class ChecksOnce(nn.Module):
    has_checked = False

    def forward(self, x):
        if not self.has_checked and x.size(0) > 5:
            raise ValueError("too long")
        self.has_checked = True
        return x * 2 if x.size(0) % 2 else x


@one_side
def test_check_trace_does_not_compare_the_guards():
    torchshims.install(strict=True)
    captured = trace(ChecksOnce(), torch.ones(3))
    agrees(captured, ChecksOnce(), *randn(5))
    assert "% 2" in refusal(captured, *randn(4))


@traced
@one_side
def test_the_tests_of_a_long_loop_share_a_guard(route):
    def model(x):
        for step in range(30):
            x = x + 1 if x.sum() < 100 + step else x
        return x

    torchshims.install(strict=True)
    captured = route(model, (torch.zeros(1),))
    agrees(captured, model, (torch.ones(1),))
    assert "x.sum() <" in refusal(captured, (torch.tensor([150.0]),))
    assert route is not saved or str(captured.inlined_graph).count("prim::RaiseException") < 10


def test_a_check_runs_no_part_of_the_model_again(capsys):
    torchshims.install(strict=True)
    trace(harmless.ChecksAChild(), torch.ones(2), check_trace=False)
    assert capsys.readouterr().out == "run\n"
