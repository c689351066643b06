"""A guarded trace that is exported to ONNX."""

import pytest
import torch
from torch import nn

import torchshims
from tests.shims.guards.routes import refusal, saved
from tests.support import agrees, extra, needs, one_side, randn, script, to_onnx
from torchshims.capture import onnx_runtime

pytestmark = needs("1.10")  # Older exporters need `example_outputs`.


def branching(x):
    y = x * 2 if x.size(0) % 2 else x
    return y + 1 if x.sum() > -50 else y, y.long()


class Outer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


@pytest.mark.parametrize("wrap", [lambda each: each, lambda each: script(Outer(each))], ids=["itself", "scripted"])
@one_side
def test_its_guards_are_kept(wrap):
    extra("onnxruntime")
    example, alike, unlike = randn(3, 5, 4)
    torchshims.install(strict=True)
    model = wrap(saved(branching, example))
    captured = onnx_runtime.export(model, example)
    agrees(captured, branching, alike)
    assert "% 2" in refusal(captured, unlike) and "x.sum()" in refusal(captured, (torch.full((3,), -99.0),))
    torchshims.uninstall()
    with pytest.raises(AssertionError):
        agrees(onnx_runtime.export(model, example), branching, unlike)


@one_side
def test_a_file_for_one_shape_needs_none_on_sizes():
    torchshims.install(strict=True)
    file = to_onnx(saved(branching, *randn(3)), randn(3)[0])
    assert ["x.sum()" in node.name for node in file.graph.node if "guard" in node.name] == [True]


def test_a_test_with_no_rule_is_refused_unless_it_is_trusted():
    def model(x):
        return x * 2 if x.exp().igamma(x.exp()).sum() > 0 else x

    torchshims.install(strict=True)
    captured = saved(model, (torch.full((3,), 5.0),))
    with pytest.raises(NotImplementedError, match="(?s)refuses.*test_retraced.py"):
        to_onnx(captured, randn(3)[0])
    torchshims.install(trust=f"test_retraced.py:{model.__code__.co_firstlineno + 1}")
    assert not any("guard" in node.name for node in to_onnx(captured, randn(3)[0]).graph.node)
