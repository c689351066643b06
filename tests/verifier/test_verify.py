import collections
import copy
import json
import random

import numpy
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tests.support import extra, install, needs, one_side, python, same, script, torch_in, trace
from tests.verifier.models import REPAIRED, RIGHT, WRONG, sequences, with_len
from torchshims import verify

pytestmark = needs("1.4")


@pytest.mark.parametrize("kind", WRONG)
@one_side
def test_it_blames_the_right_line_where_check_trace_passes(kind):
    install()
    trace(*WRONG[kind](), check_trace=True)
    report = verify(*WRONG[kind]())
    assert not report.ok and not report
    (line,) = report.lines
    assert line.code.endswith("# blame") and f"{line.file}:{line.line}" in str(report)
    assert json.loads(report.to_json())["lines"][0]["rewrite"] == line.rewrite


@pytest.mark.parametrize("kind", REPAIRED)
def test_a_number_is_blamed_only_without_its_shim(kind):
    trace(*REPAIRED[kind](), check_trace=True)
    (line,) = verify(*REPAIRED[kind]()).lines
    assert line.code.endswith("# blame")
    install()
    assert verify(*REPAIRED[kind]()).ok == torch_in("1.8")


@pytest.mark.parametrize("kind", RIGHT)
def test_no_false_alarm(kind):
    install()
    trace(*RIGHT[kind](), check_trace=True)
    report = verify(*RIGHT[kind]())
    assert report.ok and len(report.checks) > 10, report


@pytest.mark.parametrize("via, since", [("script", "1.8"), ("fx", "1.8"), ("onnx", "1.11"), ("export", "2.8")])
def test_the_other_captures(via, since):
    if not torch_in(since):
        pytest.skip(f"needs torch {since}")
    if via == "onnx":
        extra("onnxruntime")
    assert verify(*RIGHT["a masked embedding"](), via=via).ok
    # script compiles len() properly, and FX refuses it.
    report = verify(with_len, torch.randn(3, 2), via=via)
    assert (report.ok, bool(report.lines)) == (via == "script", via != "script"), report


def test_a_failure_names_variation_output_error_and_ignored_input():
    def model(x, scale):
        return x, x * torch.from_numpy(scale.numpy().copy())

    report = verify(model, (torch.ones(2), torch.ones(())))
    failure = next(check for check in report.checks if check.variation == "scale: larger values")
    assert failure.output == "output[1]" and failure.error > 0
    assert report.ignored_inputs == ["scale"]


def test_given_inputs_reach_what_variations_do_not():
    def model(x):
        return x * 0 if (x == 777).any() else x + 1

    assert verify(model, torch.ones(2)).ok
    report = verify(model, torch.ones(2), inputs=[torch.full((2,), 777.0)])
    assert [check.variation for check in report.checks if check.result == "wrong"] == ["inputs[0]"]


def test_nan_is_compared_and_tolerances_hold():
    assert verify(lambda x: x.log(), torch.rand(3)).ok
    slightly = lambda x: x + 1e-3 * float(x.sum() > 0)
    assert not verify(slightly, torch.ones(3), rtol=0, atol=1e-4).ok
    assert verify(slightly, torch.ones(3), rtol=0, atol=1e-2).ok


def test_nothing_to_try_is_not_ok():
    example = torch.ones(2)

    def picky(x):
        assert torch.equal(x, example)
        return x + 1

    report = verify(picky, example)
    assert not report.ok and "no variation could be tried" in report.summary and "AssertionError" in report.summary


def test_dropout_is_not_blamed_on_the_trace():
    report = verify(nn.Dropout(), torch.ones(50))
    assert not report.ok and "eager disagrees with itself" in report.summary and not report.lines


@needs("1.9")
def test_a_failed_capture_names_the_shim_that_is_off():
    report = verify(lambda x: x.eq(False), torch.ones(2))
    assert not report.ok and "capture failed" in report.summary and "The shim bool-trace repairs" in str(report)


@pytest.mark.parametrize("in_a_function", [False, True])
def test_everything_is_as_it_was(in_a_function):
    class Busy(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.calls = nn.BatchNorm1d(3), 0

        def forward(self, x):
            self.calls += 1
            self.norm.bias.data += 1
            random.random(), numpy.random.rand(), torch.rand(1)
            return self.norm(x.mul_(2))

    def generators():
        return (
            random.getstate(),
            numpy.random.get_state()[1].tolist(),
            numpy.random.get_state()[2],
            torch.get_rng_state().tolist(),
        )

    install()
    model, x = Busy(), torch.randn(4, 3)
    saved, random_state = copy.deepcopy([x, *model.state_dict().values()]), generators()
    verify((lambda x: model(x)) if in_a_function else model, x)
    same([x, *model.state_dict().values()], saved)
    assert (model.calls, model.training, generators()) == (0, True, random_state)


@needs("1.8")
def test_nested_inputs_with_related_axes():
    Pair = collections.namedtuple("Pair", "a b")

    def model(named, listed, pair, packed):
        total = named["x"] + listed[0] + listed[1] + pair[0] * pair[1]
        return {"total": total, "padded": pad_packed_sequence(packed)[0]}

    install()
    x = lambda: torch.randn(2, 7)
    packed = pack_padded_sequence(*sequences(), batch_first=True)
    report = verify(model, ({"x": x()}, [x(), x()], Pair(x(), x()), packed))
    passed = " | ".join(check.variation for check in report.checks if check.result == "ok")
    assert report.ok and "lengths of packed: all shorter" in passed and "axis 1 of pair[1]: 7 -> 14" in passed, report


def test_masks_and_ids_stay_valid():
    seen = []

    def model(ids, mask, causal):
        seen.append((ids, mask, causal))
        return (ids * mask).float().mm(causal.exp())

    causal = torch.full((5, 5), float("-inf")).triu(1)
    mask = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
    report = verify(model, (torch.tensor([[3, 9, 4, 2, 2], [5, 1, 0, 0, 0]]), mask, causal))
    assert report.ok and {ids.shape[1] for ids, _, _ in seen} >= {2, 4, 5, 6, 10}
    for ids, mask, _ in seen:
        assert 0 <= ids.min() and ids.max() <= 9 and mask[:, 0].min() == 1 and (mask[:, 1:] <= mask[:, :-1]).all()


def test_cost_does_not_grow_with_the_model(capsys):
    def passes(layers):
        model = nn.Sequential(*[nn.Linear(3, 3) for _ in range(layers)])
        model[0].register_forward_hook(lambda *args: print(bool(torch._C._get_tracing_state())))
        verify(model, torch.randn(2, 3))
        return capsys.readouterr().out.split()

    assert passes(1) == passes(30) and passes(1).count("True") == 1


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ({"via": "jit"}, ValueError, "via must be one of"),
        ({"rtol": -1}, ValueError, "rtol"),
        ({"inputs": [(torch.ones(1), torch.ones(1))]}, ValueError, "example's 1 argument"),
        ({"model": "model.pt"}, TypeError, "module or a function"),
        ({"example_inputs": torch.ones(5)}, ValueError, "fails on the example"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        verify(**{"model": nn.Linear(2, 2), "example_inputs": torch.ones(2), **arguments})


def test_the_package_imports_none_of_it():
    python("import sys, torchshims; assert not [name for name in sys.modules if 'verif' in name or name == 'torch']")


@pytest.mark.parametrize("finish", [lambda y: y.masked_fill(torch.arange(4) > 0, -1e9), lambda y: y * 1e-4])
def test_the_default_tolerance_follows_the_real_numbers(finish):
    assert not verify(lambda x: finish(x / len(x)), torch.randn(3, 4)).ok


def test_odd_state_and_outputs():
    model = nn.Linear(2, 2)
    model.register_buffer("spread", torch.tensor([float("nan"), 1]).expand(3, 2))
    model.log = []
    model.register_forward_hook(lambda module, *_: module.log.append(1))
    assert verify(model, torch.ones(2)).ok and model.log == []
    assert "capture failed" in verify(lambda x: (x * 2).numpy(), torch.ones(2)).summary


@needs("1.8")
def test_lazy_parameters_are_not_initialised():
    model = nn.LazyLinear(2)
    with pytest.raises(ValueError, match="run it once first"):
        verify(model, torch.ones(3))
    assert model.has_uninitialized_params()


@needs("1.11")
def test_onnx_of_a_method_and_of_a_scripted_module():
    extra("onnxruntime")
    layer = nn.Linear(4, 2)
    assert all(verify(model, torch.randn(3, 4), via="onnx").ok for model in (layer.forward, script(layer)))
