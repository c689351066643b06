import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pack_sequence, pad_packed_sequence

from tests.shims.packed.packing import Encoder, batch, random_encoder
from tests.support import (
    Wrapped,
    extra,
    install,
    python,
    randn,
    repairs,
    same,
    via_default_onnx,
    via_export,
    where_applied,
)
from torchshims.capture.onnx_runtime import Session
from torchshims.shims.table import SHIMS

pytestmark = where_applied("export-packed")
LENGTHS = [None, lambda n: n.tolist(), lambda n: n.cpu().numpy(), lambda n: n.int().data.tolist()]
LENGTHS += [np.asarray, lambda n: np.array(n.cpu(), dtype=np.int64), lambda n: n.numpy().tolist()]


def shapes(example):
    free = torch.export.ShapesCollection()
    for tensor in example:
        free[tensor] = {axis: torch.export.Dim.AUTO for axis in range(min(tensor.dim(), 2))}
    return free


def export(model, example):
    return torch.export.export(model, example, dynamic_shapes=shapes(example), strict=False)


def to_onnx(model, example):
    extra("onnxscript")
    free = tuple(shapes(example).dynamic_shapes(model, example).values())
    program = torch.onnx.export(model, example, dynamo=True, dynamic_shapes=free, input_names=["x", "n"], verbose=False)
    return Session(program.model_proto.SerializeToString(), ["x", "n"])


def test_an_lstm_with_nan_in_the_padding():
    model, (x, n) = Encoder(nn.LSTM(3, 4, bidirectional=True), enforce_sorted=False), batch(5, 2, 4, 1)
    x[torch.arange(5)[:, None] >= n] = float("nan")
    repairs(
        "export-packed",
        lambda: same(export(model, batch(5, 5, 3)).module()(x, n), model(x, n)),
        (RuntimeError, TypeError),
        SHIMS["export-packed"].error,
    )


@pytest.mark.parametrize("seed", range(14))
def test_any_encoder_exports_right(seed):
    rng = random.Random(seed)
    total = rng.choice([None, lambda x, n: 9, lambda x, n: n.max(), lambda x, n: n.max().item()])
    model, inputs = random_encoder(
        rng, True, True, lengths=LENGTHS[seed % len(LENGTHS)], total=total, fill=rng.choice([0.0, -2.0])
    )
    is_alone = seed < len(LENGTHS) / 2
    install("export-packed") if is_alone else install()
    program = export(model, inputs(3, 5)).module()
    for other in (inputs(rows, 5 if is_alone else None) for rows in (2, 6, 1)):
        same(program(*other), model(*other))


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_a_given_state_and_work_on_the_data(kind):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.before, self.cell = nn.Linear(3, 3), kind(3, 4, 2)

        def forward(self, x, n, h):
            packed = pack_padded_sequence(x, n, enforce_sorted=False)
            packed = PackedSequence(self.before(packed.data).tanh(), *packed[1:])
            packed, state = self.cell(packed, (h, h * 2) if kind is nn.LSTM else h)
            return (
                pad_packed_sequence(packed._replace(data=packed.data + 1), True),
                state,
                packed.data.sum(0),
                packed[1],
            )

    install("export-packed")
    model, other = Model(), (*batch(5, 2, 4, 1, 4), torch.randn(2, 4, 4))
    same(export(model, (*batch(5, 5, 3, 1), torch.randn(2, 3, 4))).module()(*other), model(*other))


@pytest.mark.parametrize("features", [(), (2, 3)])
def test_pack_and_pad_take_any_rank_dtype_and_number_of_steps(features):
    def inputs(steps, *lengths):
        return torch.randint(9, (len(lengths), steps, *features)), torch.tensor(lengths)

    install("export-packed")
    model = Encoder(total=lambda x, n: x.size(1), fill=-1, batch_first=True)
    other = inputs(8, 7, 2, 1)
    same(export(model, inputs(5, 5, 3)).module()(*other), model(*other))


@pytest.mark.parametrize("kind, options", [(nn.LSTM, {"proj_size": 2}), (nn.GRU, {"num_layers": 2}), (nn.RNN, {})])
def test_steps_are_dynamic_in_onnx(kind, options):
    install()
    via_default_onnx(
        Encoder(kind(3, 4, bidirectional=True, **options)).eval(), batch(5, 5, 3), batch(8, 7, 2, 1), batch(2, 1)
    )


def test_a_draft_takes_other_lengths():
    install()
    model, example, other = Encoder(nn.LSTM(3, 4), enforce_sorted=False), batch(5, 5, 3), batch(7, 2, 6, 1)
    program = torch.export.draft_export(model, example, dynamic_shapes=shapes(example))
    same(program.module()(*other), model(*other))


@pytest.mark.parametrize("route", [via_export, via_default_onnx])
def test_pack_sequence(route):
    def model(a, b):
        return pad_packed_sequence(pack_sequence([a, b], enforce_sorted=False))

    install("export-packed")
    route(model, *[(torch.randn(m, 2), torch.randn(n, 2)) for m, n in [(5, 3), (2, 7), (4, 4)]])


def test_a_model_without_packing_gets_only_plain_lists_and_arrays():
    def model(x):
        order = x.argsort()
        seen.append(type(order.tolist()))
        try:
            seen.append(type(order.numpy()))
        except RuntimeError:
            return x * 2
        return x * 2 + 0

    seen = []
    stock = str(export(Wrapped(model), randn(4)[0]).graph)
    install()
    assert str(export(Wrapped(model), randn(4)[0]).graph) == stock
    assert set(seen) <= {list, np.ndarray}


def test_projections_are_refused_for_onnx_without_export_rnn():
    install("export-packed")
    with pytest.raises(RuntimeError, match="no LSTM with proj_size"):
        to_onnx(Encoder(nn.LSTM(3, 4, proj_size=2)).eval(), batch(5, 5, 3))


BAD_LENGTHS = {"greater than 0": (3, 0), "sorted": (2, 3), "number of steps": (6, 1), "total_length": (5, 1)}


def test_lengths_that_eager_refuses():
    install("export-packed")
    program = export(Encoder(nn.GRU(3, 4), total=lambda x, n: 4), batch(5, 4, 3)).module()
    for message, lengths in BAD_LENGTHS.items():
        with pytest.raises(RuntimeError, match=message):
            program(*batch(5, *lengths))


def test_what_cannot_be_done_is_named():
    install("export-packed")
    with pytest.raises(NotImplementedError, match="strict"):
        torch.export.export(Encoder(), batch(5, 5, 3), strict=True)
    packed = pack_padded_sequence(*batch(5, 5, 3))
    with pytest.raises(NotImplementedError, match="inside the model"):
        export(Wrapped(lambda data, sizes: pad_packed_sequence(PackedSequence(data, sizes))), packed[:2])
    with pytest.raises(RuntimeError, match="numpy"):
        export(Encoder(lengths=lambda n: n.numpy().clip(1, 3)), batch(5, 5, 3))


def test_a_list_that_is_not_lengths_is_stocks():
    def graph():
        return str(export(Wrapped(lambda x, n: x.new_ones(n.tolist())), batch(5, 5, 3)).graph)

    stock = graph()
    install("export-packed")
    assert graph() == stock


def test_a_saved_program_runs_without_us(tmp_path):
    install("export-packed")
    model, other = Encoder(nn.LSTM(3, 4), lambda n: n.tolist()), batch(5, 4, 2, 2)
    torch.export.save(export(model, batch(5, 5, 3)), str(tmp_path / "model.pt2"))
    torch.save((other, model(*other)), tmp_path / "case.pt")
    python(f"""
        import sys, torch
        other, eager = torch.load({str(tmp_path / "case.pt")!r})
        got = torch.export.load({str(tmp_path / "model.pt2")!r}).module()(*other)
        torch.testing.assert_close(got, eager, atol=1e-5, rtol=0)
        assert "torchshims" not in sys.modules
    """)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_in_onnxruntime(kind):
    install("export-packed")
    model = Encoder(kind(3, 4, 2, bidirectional=True), lambda n: n.cpu().numpy(), fill=1.0, enforce_sorted=False).eval()
    session = to_onnx(model, batch(3, 2, 3))  # few steps, as the exporter unrolls them
    for other in batch(3, 2, 3, 1), batch(3, 2):
        same(session(*other), model(*other))
    with pytest.raises(Exception, match="out of data bounds"):
        session(*batch(3, 2, 0))


def test_stacked_encoders():
    first, second = Encoder(nn.GRU(3, 3)), Encoder(nn.LSTM(3, 4))
    model, other = Wrapped(lambda x, n: second(*first(x, n)[:2])), batch(5, 4, 2, 1)
    model.parts = nn.ModuleList([first, second])
    install("export-packed", "export-varargs")
    same(export(model, batch(5, 5, 3)).module()(*other), model(*other))
    first.total = lambda x, n: n.max().item()
    with pytest.raises(NotImplementedError, match="number of steps depends on data"):
        export(model, batch(5, 5, 3))
    install("export-rnn")
    same(export(model, batch(5, 5, 3)).module()(*other), model(*other))


def test_an_error_that_has_nothing_to_do_with_packing_is_torchs():
    install("export-packed")
    with pytest.raises(RuntimeError, match="numpy"):
        export(Wrapped(lambda x: x[:, 3 // x[0].argsort().numpy()]), (torch.randn(3, 4),))
