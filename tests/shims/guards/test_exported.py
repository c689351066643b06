import pytest
import torch
from torch import nn

import torchshims
from tests.shims.guards.routes import default_onnx, guarded, ints, refusal
from tests.support import Wrapped, agrees, exported, extra, needs, one_side, python, randn, to_default_onnx, torch_in
from torchshims.capture import onnx_runtime

pytestmark = needs("2.6")


def alone(x):
    return x * 2 if x.size(0) == 1 else x + 1


@one_side
def test_a_branch_on_a_size_of_one():
    example, alike, unlike = randn(2, 3, 1)
    with pytest.raises(AssertionError):
        agrees(exported(alone, example, alike).module(), alone, unlike)
    for route in default_onnx, lambda *given: exported(*given).module():
        assert "test_exported.py" in guarded(route, alone, example, alike, unlike)


@pytest.mark.skipif(torch_in("2.9"), reason="the exporter refuses a branch on data")
@pytest.mark.parametrize("test", [lambda n: n.max() > 3, lambda n: (n < 2).all().item(), lambda n: 4 in n])
def test_a_branch_on_data_that_the_exporter_drafts(test):
    def model(n):
        return n * 2 if test(n) else n + 1

    assert "test_exported.py" in guarded(default_onnx, model, ints(4, 1, 2), ints(2, 4), ints(1, 1))


@needs("2.8")
@pytest.mark.skipif(torch_in("2.9"), reason="the exporter refuses a branch on data")
def test_a_draft_gets_no_guard_for_a_flag_or_a_draw():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("is_ready", torch.tensor(False))

        def forward(self, x):
            if not self.is_ready:
                self.is_ready.fill_(True)
            return x if torch.rand([]) < 0.5 and self.training else x + 1

    torchshims.install(guards=True, strict=True)
    program = torch.export.draft_export(Model().eval(), *randn(3))
    assert "_assert_async" not in str(program.graph)
    agrees(program.module(), Model().eval(), *randn(3))


def test_what_torch_only_supposes_is_no_guard():
    conv = nn.Conv1d(3, 3, 3, 2)
    model = Wrapped(lambda x: (conv(x).transpose(1, 2) @ x).reshape(x.size(0), -1))
    model.conv, (example, *others) = conv, randn((2, 3, 9), (1, 3, 3), (4, 3, 12))
    torchshims.install(guards=True)
    assert not [node for node in to_default_onnx(model, example, *others).graph.node if "guard" in node.name]
    agrees(default_onnx(model, example, *others), model, *others)


def test_an_op_that_torch_has_fixed_to_the_examples_size():
    class Pieces(nn.Module):
        def forward(self, x):
            return torch.stack(x.split(3, -1))

    assert "x.split" in guarded(default_onnx, Pieces(), *randn((2, 2, 9), (1, 2, 9), (2, 2, 12)))


def test_a_check_on_data():
    def model(n):
        assert (n >= 0).all()
        return n * 2

    assert "assert (n >= 0)" in guarded(default_onnx, model, ints(1, 2), ints(3, 0, 1), ints(1, -2))


@one_side
def test_a_program_that_is_converted_later():
    def model(x):
        return x * 2 if x.size(0) > 4 else x + 1

    example, alike, unlike = randn(6, 9, 3)
    torchshims.install(guards=True)
    to_default_onnx(alone, example)  # skips without onnxscript
    file = torch.onnx.export(exported(model, example, alike), input_names=["x"], verbose=False).model_proto
    captured = onnx_runtime.Session(file.SerializeToString(), ["x"])
    agrees(captured, model, alike)
    assert "x.size(0) > 4" in refusal(captured, unlike)


@one_side
def test_a_branch_that_is_no_range_of_sizes():
    def model(x):
        return x + 1 if x.size(0) != 3 else x - 1

    torchshims.install(guards=True)
    example, alike, unlike = randn(4, 6, 3)
    program = exported(model, example, alike).module()
    agrees(program, model, alike)
    with pytest.raises(Exception, match="[Gg]uard"):
        program(*unlike)


@needs("2.8")
@one_side
def test_an_onnx_export_that_is_the_first_to_load_the_exporter():
    extra("onnxscript")
    python("""
        import torch, torchshims
        class Model(torch.nn.Module):
            def forward(self, x):
                return x + 1 if x.size(0) != 3 else x - 1
        torchshims.install(guards=True)
        shapes = ({0: torch.export.Dim.AUTO},)
        made = torch.onnx.export(Model().eval(), (torch.zeros(4),), dynamo=True, dynamic_shapes=shapes)
        assert any("torchshims guard" in node.name for node in made.model_proto.graph.node)
    """)


@needs("2.13")
def test_a_size_that_an_op_asks_for_is_guarded_only_if_its_result_keeps_it():
    def pooled(x):
        y = torch.nn.functional.max_pool1d(x, 2)
        return y / y.shape[1]

    example, other = randn((2, 8), (2, 12))
    torchshims.install()
    agrees(default_onnx(pooled, example, other), pooled, other)
    refusal(default_onnx(lambda x: sum(x.unbind(1)), example, other), other)


@pytest.mark.skipif(torch_in("2.9"), reason="torch checks that itself")
@pytest.mark.parametrize("kernel", [lambda x: x.size(2) // 2, lambda x: max(x.shape) // 2])
def test_a_computed_size_as_a_kernel(kernel):
    def model(x):
        return nn.functional.avg_pool1d(x, kernel(x))

    example, alike, unlike = randn((4, 3, 5), (3, 3, 5), (4, 3, 9))
    with pytest.raises(AssertionError):
        agrees(exported(model, example, alike, unlike).module(), model, unlike)
    assert "a size of 2" in guarded(lambda *given: exported(*given).module(), model, example, alike, unlike)
