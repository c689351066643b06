import math

import pytest
import torch

from tests.support import extra, install, randn, repairs, to_default_onnx, torch_in, via_default_onnx, where_applied

pytestmark = where_applied("export-ops")


def with_nan(x):
    return x.masked_fill(x > 1, math.nan)


def all_of(x):
    """In one model, as an export takes seconds."""
    two = slice(2) if torch_in("2.13") else [0, 1]  # torch 2.10 cannot tell the size of that slice.
    bounds, ties = torch.tensor([-1.0, 0, 0, 1]), with_nan(x).round()
    return (
        (x > -9)._is_all_true(),
        (x > 0)._is_all_true(),
        (x > 0)._is_any_true(),
        (x > 9)._is_any_true(),
        x.masked_select(x[0] > 0),
        x[0].masked_select(x > 0),
        ties.sort(stable=True, dim=0),
        ties.sort(stable=True, descending=True),
        x.long().sort(stable=True),
        x.kthvalue(2),
        with_nan(x).kthvalue(x.size(0), 0, keepdim=True)[0],
        x.median(),
        x.median(0),
        x[x > 99].median(),
        x.sum().sort(stable=True),
        torch.searchsorted(bounds * x.abs().max(), 0.3),
        with_nan(x).median(-1, keepdim=True)[0],
        torch.searchsorted(bounds, ties),
        torch.searchsorted(bounds, x.long(), side="right", out_int32=True),
        torch.searchsorted(x.sort()[0], x[:, two].contiguous(), right=True),
        *(torch.cdist(x, x[two] + 1, p) for p in (0, 1, 3, math.inf)),
        torch.hamming_window(5, False),
        torch.kaiser_window(5, True, 3.0, dtype=torch.float64),
        torch.fft.rfftfreq(6, 0.5),
    )


def test_each_gives_eagers_result():
    def case():
        via_default_onnx(all_of, *randn((3, 4), (6, 4), (4, 7)))

    repairs("export-ops", case, RuntimeError, "No ONNX function")


def test_a_users_rule_wins():
    extra("onnxscript")
    from onnxscript import opset18

    def theirs(x, mask):
        return opset18.Tanh(opset18.Compress(x, mask))

    install()
    table = {torch.ops.aten.masked_select.default: theirs}
    file = to_default_onnx(lambda x: x.masked_select(x > 0), *randn(9, 12), custom_translation_table=table)
    assert "Tanh" in {node.op_type for node in file.graph.node}


@pytest.mark.parametrize("as_float", [False, True])
def test_attention_gives_zeros_for_a_row_with_no_key(as_float):
    def model(x, keep):
        mask = keep[:, None, :, None] & keep[:, None, None, :]
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, mask.float().log() if as_float else mask)

    example = torch.randn(2, 2, 4, 8), torch.ones(2, 4, dtype=torch.bool)
    padded = torch.randn(3, 2, 5, 8), torch.arange(5) < torch.tensor([[5], [3], [2]])
    install()
    via_default_onnx(model, example, padded)


@pytest.mark.parametrize("outer", [(), (2,), (2, 3, 2)])
def test_attention_with_any_number_of_axes(outer):
    def model(x):
        attend, places = torch.nn.functional.scaled_dot_product_attention, torch.arange(x.size(-2))
        masked = attend(x, x * 2, x[..., :3], places[:, None] >= places, scale=0.3)
        return masked, attend(x, x, x, is_causal=True), attend(x, x[:1] if outer else x, x[:1] if outer else x)

    repairs("export-ops", lambda: via_default_onnx(model, *randn((*outer, 5, 4), (*outer, 7, 4))), RuntimeError)
