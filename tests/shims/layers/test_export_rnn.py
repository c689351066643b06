import pytest
import torch
from torch import nn

import torchshims
from tests.support import (
    Wrapped,
    agrees,
    exported,
    install,
    needs,
    python,
    randn,
    repairs,
    to_default_onnx,
    via_default_onnx,
    via_export,
    where_applied,
)
from torchshims.capture.onnx_runtime import Session

pytestmark = where_applied("export-rnn")

CELLS = {
    "a deep LSTM both ways": lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True),
    "a projected LSTM": lambda: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
    "a GRU": lambda: nn.GRU(3, 4, bidirectional=True),
    "a deep RNN": lambda: nn.RNN(3, 4, 2, bidirectional=True, batch_first=True),
    "an RNN with ReLU and no bias": lambda: nn.RNN(3, 4, nonlinearity="relu", bias=False),
}
SHAPES = (2, 5, 3), (3, 9, 3), (1, 2, 3), (4, 1, 3)


def test_stock_fixes_the_steps():
    repairs("export-rnn", lambda: via_export(nn.LSTM(3, 4), *randn((3, 2, 3), (5, 2, 3))))


@pytest.mark.parametrize("route", [via_export, via_default_onnx])
@pytest.mark.parametrize("name", CELLS)
def test_any_number_of_steps(name, route):
    install("export-rnn")
    route(CELLS[name]().eval(), *randn(*SHAPES))


@pytest.mark.parametrize("route", [via_export, via_default_onnx])
def test_unbatched_input_and_a_given_state(route):
    cell = nn.LSTM(3, 4, bidirectional=True, proj_size=2, bias=False)
    model = Wrapped(lambda x, h, c: cell(x, (h, c)))
    model.cell = cell
    install()
    route(model, *[(torch.randn(steps, 3), torch.randn(2, 2), torch.randn(2, 4)) for steps in (5, 8, 1)])


def test_the_result_is_laid_out_as_eagers():
    cell = nn.GRU(3, 4, batch_first=True)
    model = Wrapped(lambda x: cell(x)[0].contiguous().view(-1, 4))
    model.cell = cell
    install()
    via_export(model, *randn(*SHAPES))


def test_the_graph_has_torchs_own_op_and_runs_without_us(tmp_path):
    install()
    program = exported(nn.LSTM(3, 4), *randn(*SHAPES))
    assert torch.ops.aten.lstm.input in {node.target for node in program.graph.nodes}
    torch.export.save(program, str(tmp_path / "model.pt2"))
    python(f"""
        import torch
        assert torch.export.load({str(tmp_path / "model.pt2")!r}).module()(torch.ones(7, 2, 3))[0].shape == (7, 2, 4)
    """)


def test_decomposing_gives_real_values_and_refuses_other_steps():
    install()
    model, (example, other) = nn.LSTM(3, 4), randn((3, 2, 3), (5, 2, 3))
    program = exported(model, example, other)
    decomposed = program.run_decompositions().module()
    agrees(decomposed, model, example)
    with pytest.raises((AssertionError, RuntimeError), match="3"):
        decomposed(*other)


def test_an_rnn_of_fixed_length_keeps_stocks_onnx():
    def ops():
        return [node.op_type for node in to_default_onnx(model, *randn((2, 2, 3), (2, 5, 3))).graph.node]

    model = nn.RNN(3, 4)
    stock = ops()
    install()
    assert ops() == stock and "RNN" not in stock


def test_what_worked_on_stock_for_another_batch_still_does():
    cell = nn.RNN(3, 4).double()
    model = Wrapped(lambda x: cell(x)[0][: round(x.size(0) * 0.5)] * 2)
    model.cell = cell
    example, longer, wider = ((x.double(),) for (x,) in randn((4, 2, 3), (6, 2, 3), (4, 5, 3)))
    install()
    via_export(model, example, longer)
    file = to_default_onnx(model, example, longer, wider).SerializeToString()
    agrees(Session(file, ["input0"]), model, wider)


@needs("2.8")
def test_an_exported_program_converts_with_dynamic_steps():
    install()
    model, (example, other) = nn.RNN(3, 4).eval(), randn((3, 2, 3), (5, 2, 3))
    converted = torch.onnx.export(exported(model, example, other), dynamo=True, verbose=False)
    agrees(converted, model, other)


def test_torchs_tables_are_its_own_afterwards():
    def tables():
        op = torch.ops.aten.gru.input
        return dict(op.py_kernels), torch._decomp.decomposition_table[op]

    install()
    torchshims.uninstall()
    before = tables()
    install()
    to_default_onnx(nn.GRU(3, 4), *randn(*SHAPES))
    assert tables() == before
