"""The text of a report, which the command prints as it is."""

import numpy as np
import pytest
import torch

from tests.support import Wrapped, needs, trace
from tests.verifier.support import by_each_route, flagged, left_out, passed, r
from torchshims import verify
from torchshims.verifier.errors import brief
from torchshims.verifier.report import Check, Condition, Failure, Repair, Report

pytestmark = needs("1.4")
REASON = "\n".join(["The last axis has to have the size of the vocabulary, which is four."] * 7)


def test_each_input_that_is_left_out_has_its_whole_reason():
    def model(x):
        if x.size(1) != 4:
            raise ValueError(REASON)
        return x.log()

    report = passed(model, torch.rand(2, 4) + 1)
    lines = str(report).splitlines()
    assert len(left_out(report)) > len(set(left_out(report).values())) == 2
    assert left_out(report)["axis 1 of x: 4 -> 5"].endswith(" ".join(REASON.split()))
    for name, reason in left_out(report).items():
        (line,) = (line for line in lines if reason in line)
        assert name in line


def test_a_limit_is_told_once():
    report = verify(lambda x: x + 1, r(2**17), memory=2**21 + 2**20)
    assert "see memory=" in "".join(left_out(report).values()) and str(report).count("see memory=") == 1


def test_what_the_user_can_act_on_comes_last():
    report = Report("onnx", "2.0", summary="why", opset=17, dynamic={"x": [0]}, notes=["Do this."])
    report.checks = [Check("a", "left-out", "no"), Check("b", "wrong", "off by 1"), Check("c", "left-out", "no")]
    report.failures = [Failure("b", "wrong", "off by 1", 1, None, None)]
    report.repairs, report.conditions = [Repair("shim", None, None)], [Condition("m.py", 3, "if x:", False)]
    assert str(report).splitlines() == [
        "NOT OK via onnx on torch 2.0: why",
        "Opset 17. Dynamic axes: x: 0.",
        "Shims that acted: shim.",
        "Left out:",
        "  a; c: no",
        "Failed:",
        "  b: off by 1",
        "No input changed these conditions, so their other outcome is untested. In Python, add one with inputs=:",
        "  m.py:3: if x:",
        "Do this.",
    ]


def test_a_remark_comes_before_the_failures():
    report = flagged(lambda x: torch.rand_like(x) / len(x), r(2, 3))
    assert str(report).index("under one seed") < str(report).index("Failed:")
    assert [type(note) for note in report.to_dict()["notes"] if "under one seed" in note] == [str]


@by_each_route
def test_a_failed_capture_has_no_dump_and_no_axes(via):
    message = f"logits {r(30, 30)} and {np.ones((9, 9))} do not fit [2, 3]"

    def model(x):
        if torch.compiler.is_compiling() if via in ("export", "onnx-dynamo") else torch._C._get_tracing_state():
            raise ValueError(message)
        return x @ torch.ones(3)

    report = flagged(Wrapped(model).eval(), r(2, 3), via=via)
    assert report.summary.endswith("ValueError: logits tensor(...) and [...] do not fit [2, 3]")
    assert left_out(report) and "Dynamic axes" not in str(report)


@needs("1.11")
def test_the_tracers_cause_comes_out_from_behind_the_result():
    with pytest.raises(RuntimeError) as caught:
        trace(lambda x: {"logits": x * 2, "pair": (x, x)}, r(20, 40), strict=False)
    assert brief(caught.value).startswith("RuntimeError: Tracer cannot infer a type: Dictionary inputs to traced")


@pytest.mark.parametrize(
    "text, cause",
    [
        ("got tensor([nan, -1e-05], grad_fn=<Add>) for x", "got tensor(..., grad_fn=<Add>) for x"),
        (f"got {torch.ones(2, 99, 99) > 0} for x", "got tensor(...) for x"),
        (
            "output 1 ((1,.,.) = \n 1 2\n\n[ Float{1,1,2} ]) of traced region is fixed",
            "output 1 of traced region is fixed",
        ),
        ("No attribute 'f' (The error stack is reproduced here:\n\nSet is unsupported:\n\nmore)", "Set is unsupported"),
        ("x" * 2000, "x" * 1000 + " ..."),
    ],
    ids=range(5),
)
def test_causes(text, cause):
    assert brief(RuntimeError(text)) == f"RuntimeError: {cause}"
