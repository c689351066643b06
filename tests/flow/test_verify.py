"""`verify` tries both sides of each captured branch, and says why one is missing."""

import pytest
import torch

import torchshims
from tests import support
from tests.flow.test_soundness import cannot_run
from tests.support import install, needs

pytestmark = support.where_applied("branches")


@pytest.mark.parametrize("via", ["trace", "onnx", pytest.param("export", marks=needs("2.13"))])
def test_it_aims_at_a_branch_on_the_other_side_of_another(via):
    def model(x):
        if x.size(0) > 300:
            return x * 2 if x.size(1) == 77 else x.sin()
        return x + 1

    support.extra("onnxruntime")
    install()
    report = torchshims.verify(model, torch.randn(4, 3), via=via)
    assert report.ok and not report.conditions and "no condition" not in report.summary, str(report)
    assert any("with" in check.variation and "77" in check.variation for check in report.checks)


def test_it_says_why_a_side_is_missing():
    install()
    report = torchshims.verify(cannot_run, torch.randn(3))
    assert not report.ok and "only the example's side is captured, since it cannot run on the example" in str(report)
