"""What is the capture's fault, and what is not."""

import pickle
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchshims
from tests.support import Wrapped, extra, install, needs, one_side
from tests.verifier.support import flagged, left_out, passed, r
from torchshims.capture import jit

pytestmark = needs("1.4")


def test_state_that_the_trace_drops():
    class Streaming(nn.GRU):
        hidden = None

        def forward(self, x):
            y, hidden = super().forward(x, self.hidden)
            self.hidden = hidden.detach()
            return y

    report = flagged(Streaming(3, 3).eval(), r(4, 2, 3))
    assert [each.variation for each in report.failures] == ["a second call in a row"]
    assert "keeps state between calls, in Streaming.hidden" in str(report)


def test_a_small_output_has_its_own_scale():
    flagged(lambda x: (x, x * 1e-9 / len(x)), r(3, 4))


@needs("1.11")
def test_an_output_that_is_nothing_but_rounding():
    passed(lambda x: (x - x.mean(1, keepdim=True)).sum(1), r(3, 50), via="onnx")


def test_an_object_in_the_output_is_not_dropout():
    class Cache:
        def __init__(self, tensor):
            self.tensor, self.token = tensor, object()

    report = flagged(lambda x: (x * 2, Cache(x)), r(2, 3))
    assert "capture failed" in report.summary and "holds a Cache" in str(report)


def test_noise_is_compared_under_one_seed():
    model = Wrapped(lambda x: F.dropout(x, 0.5, True)).eval()
    assert "under one seed" in str(passed(model, r(2, 30)))
    flagged(Wrapped(lambda x: model(x) / len(x)).eval(), r(2, 30))
    assert "Python or numpy" in flagged(lambda x: x + random.random(), r(2)).summary


@needs("1.11")
def test_noise_in_onnx_is_not_comparable():
    assert "cannot draw the same" in flagged(lambda x: x + torch.rand_like(x), r(9), via="onnx").summary


def test_nan_and_unsteady_variations_are_left_out():
    def model(x):
        return x.log() + (random.random() if x.size(0) == 8 else 0)

    reasons = left_out(passed(model, torch.rand(4) + 1))
    assert "NaN" in reasons["x: all negative"] and "disagrees with itself" in reasons["axis 0 of x: 4 -> 8"]


@needs("1.11")
def test_ties_of_our_own_making():
    passed(lambda ids: ids.float().topk(20)[1], torch.randperm(200), via="onnx")


def on_data(x):
    y = x + 1
    return y if y.sum() > 0 else -y  # blame


def with_a_set(x):
    seen = {1, 2}  # blame
    return x + len(seen)


class NoSuchOp(nn.Module):
    def forward(self, x):
        return torch.igamma(x.abs(), x.exp())  # blame


def with_a_bool(x):
    return x.eq(False)  # blame


@pytest.mark.parametrize(
    "via, model, cause",
    [
        pytest.param("fx", on_data, "control flow", marks=needs("1.8")),
        pytest.param("export", on_data, "data-dependent", marks=needs("2.8")),
        pytest.param("onnx-dynamo", on_data, "data-dependent", marks=needs("2.8")),
        pytest.param("script", with_a_set, "Set", marks=needs("1.8")),
        pytest.param("onnx", NoSuchOp(), "igamma", marks=needs("1.11")),
        pytest.param("onnx-dynamo", NoSuchOp(), "igamma", marks=needs("2.8")),
        pytest.param("trace", with_a_bool, "aten::eq", marks=needs("1.9", "2.16")),
    ],
)
def test_a_failed_capture_names_the_line_and_the_cause(via, model, cause):
    report = flagged(model, r(2, 3), via=via)
    (line,) = report.lines
    assert line.code.endswith("# blame") and report.summary.startswith(f"the capture failed at {line.file}:{line.line}")
    assert cause in report.summary
    assert not [word for word in (".cpp", "INTERNAL", "Please", "\x1b", "\n", "step ") if word in report.summary]


@needs("1.9")
@one_side
def test_a_repaired_line_is_not_blamed():
    def model(x, n):
        packed = nn.utils.rnn.pack_padded_sequence(x, n.tolist(), batch_first=True)
        out = nn.utils.rnn.pad_packed_sequence(packed, batch_first=True, total_length=x.size(1))[0]
        return sum(out[:, step] for step in range(out.size(1)))

    install()
    (line,) = flagged(model, (r(2, 6, 3), torch.tensor([6, 2]))).lines
    assert "range" in line.code


@needs("1.11")
def test_onnxruntimes_sigmoid_of_a_rare_class():
    passed(lambda x: torch.sigmoid(x - 12), r(4, 8), via="onnx")


@needs("1.11")
def test_the_line_that_calls_verify_is_not_blamed():
    assert not flagged(nn.Linear(3, 3).eval(), r(2, 3), via="onnx", opset=99).lines


@needs("1.7")
def test_a_capture_with_other_keys():
    captured = jit.function("trace")(lambda x: {"b": x * 2}, r(2), strict=False)
    assert "structure differs" in str(flagged(lambda x: {"a": x * 2}, r(2), captured=captured))


@needs("1.8")
def test_fx_reports_the_fault_that_the_shims_have_left():
    def model(x):
        y = x / len(x)
        return y if y.sum() > 0 else -y

    install()
    assert "control flow" in str(flagged(model, r(3, 2), via="fx"))


def test_a_report_that_release_0_1_pickled():
    stored = (
        b"ccopy_reg\n_reconstructor\n(ctorchshims.verifier.report\nReport\nc__builtin__\nobject\nNtR"
        b"(dVvia\nVtrace\nsVtorch\nV1.11.0\nsVok\nI01\nsVsummary\nVall right\nsVchecks\n(lsVlines\n(ls"
        b"Vignored_inputs\n(lsVnotes\n(lVa note\nasb."
    )
    report = pickle.loads(stored)
    assert str(report) == "OK via trace on torch 1.11.0: all right\na note"
    assert report.to_dict()["repairs"] == [] and report.captured is None


@needs("1.9")
@pytest.mark.parametrize("via", ["trace", "onnx"])
@pytest.mark.parametrize("step, verdict", [(0, "ok"), (1, "wrong")])
@one_side
def test_a_refusal_is_told_from_a_wrong_answer(via, step, verdict):
    def model(x):
        return x + step if x.size(0) > 3 else x * 1

    extra("onnxruntime")
    torchshims.install()
    report = torchshims.verify(model, torch.randn(2, 2), via=via)
    failed = [check for check in report.checks if check.result != "ok"]
    assert not report.ok and {(check.result, check.unguarded) for check in failed} == {("raises", verdict)}
    assert f"A guard refuses {len(failed)} of them, and {0 if step else len(failed)} of those" in report.summary
    assert f"would have been {'wrong' if step else 'right'}" in str(report) and ("trust=" in str(report)) != step
    torchshims.install(guards=False)
    report = torchshims.verify(model, torch.randn(2, 2), via=via)
    assert report.ok != step and not any(check.unguarded for check in report.checks)
