"""What each entry of the table says about its shim is true."""

import random
import re

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

import torchshims
from tests.shims.jit.test_trace_modules import Beside
from tests.shims.packed.packing import Encoder, batch
from tests.support import Wrapped, extra, follows, install, needs, randn, same, to_default_onnx, torch_in, trace
from torchshims.capture import onnx_runtime, tracing
from torchshims.cli import probes
from torchshims.core.shim import Shim
from torchshims.shims.table import SHIMS


@pytest.mark.parametrize("name", SHIMS)
def test_the_range_is_where_stock_torch_has_the_fault(name):
    stock = probes.attempt(SHIMS[name].probe)
    if stock["result"] == "unavailable":
        pytest.skip(stock["detail"])
    assert (stock["result"] == "fault") == SHIMS[name].covers(torch.__version__), stock
    install(name, *["size-builtins"] * (name == "static"))  # That one guards what others would have followed.
    SHIMS[name].probe()


def keyword_child():
    from torch import fx

    model = nn.Sequential()
    model.add_module("in", nn.ReLU())
    fx.symbolic_trace(model)


def exported_beside_a_norm():
    trace(Beside(nn.utils.weight_norm), (torch.ones(3),))


def pooling():
    if torch_in("2.0"):
        pytest.skip("the fault is silent here")
    SHIMS["size-pooling"].probe()


def branch_on_data():
    if not torch_in("2.13"):
        pytest.skip("the fault is silent in what the shim repairs here")
    torch.export.export(Wrapped(lambda x: x + 1 if x.sum() > 0 else x), (torch.ones(3),), strict=False)


# Where the probe shows a fault's silent side, this shows the loud one.
LOUD = {
    "pad-length": lambda: follows(Encoder(total=lambda x, n: n.max().item()), batch(5, 3, 2), batch(5, 5, 2)),
    "traced-sizes": lambda: trace(lambda x: x[: round(x.size(0) * 0.5)], (torch.ones(4),)),
    # That message quotes the model's source.
    "export-packed": lambda: torch.export.export(Encoder(), batch(5, 5, 3), strict=False),
    "vmap": lambda: trace(lambda x: torch.vmap(lambda place: x[place])(torch.arange(2)), (torch.ones(2),)),
    "trace-modules": exported_beside_a_norm,
    "branches": branch_on_data,
    "fx-source": keyword_child,
    "size-pooling": pooling,
    "eager-sizes": lambda: trace(lambda x: x.sum(0, keepdim=x.size(0) > 1), (torch.ones(4),)),
    "export-arithmetic": lambda: to_default_onnx(lambda x: x[: round(x.size(0) * 0.5)] * 2, *randn(8, 9)),
}


@pytest.mark.parametrize("name", [name for name, shim in SHIMS.items() if shim.error])
def test_the_error_pattern_matches_stocks_message(name):
    shim = SHIMS[name]
    if not shim.covers(torch.__version__):
        pytest.skip("not needed here")
    if not torch_in({"export-legacy": "2.8", "compiled": "2.2"}.get(name, "1.0")):
        pytest.skip("the fault is silent here, or has another message")
    with pytest.raises(Exception) as raised:
        LOUD.get(name, shim.probe)()
    assert re.search(shim.error, str(raised.value))


@pytest.mark.parametrize("name", SHIMS)
def test_it_serves_a_route(name):
    assert SHIMS[name].serves


def test_advice_names_only_the_shims_for_that_route():
    def model(x, n):
        return rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, n), total_length=5)[0].no_such_op()

    def failing(x, n):
        return model(x, n) if torch._C._get_tracing_state() else x

    notes = " ".join(torchshims.verify(failing, batch(5, 5, 3)).notes)
    assert "pad-length" in notes and not re.search("export-packed|onnx-packed|fx-|script-", notes)


@needs("1.11")
@pytest.mark.parametrize("seed", range(6))
def test_the_order_of_install_calls_does_not_matter(seed):
    """`onnx-packed` has to see the `total_length` that `pad-length` makes, and `size-tensor` what `.new` leaves."""
    extra("onnxruntime")
    for name in random.Random(seed).sample(list(SHIMS), len(SHIMS)):
        install(name)
    encoder = Encoder(nn.GRU(3, 4), lambda n: n.data.tolist(), lambda x, n: n.max().item())
    model = Wrapped(lambda x, n: (encoder(x, n), x.new([x.size(0)]), x.new(x.size(1)).zero_()))
    model.encoder, other = encoder, batch(7, 3, 2, 1)
    same(onnx_runtime.export(model, batch(5, 5, 3))(*other), model(*other))


def test_the_first_in_the_table_sees_a_call_first(monkeypatch):
    def declare(name):
        def wrapper(call, tensor):
            seen.append(name)
            return call.unchanged()

        def apply(shim):
            tracing.during(shim, lambda swaps: swaps.wrap_method(torch.Tensor, "neg", wrapper))

        monkeypatch.setitem(SHIMS, name, Shim(name, "", apply, None))

    seen = []
    for name in "abc":
        declare(name)
    for name in "bca":
        install(name)
    trace(lambda x: x.neg(), (torch.ones(1),), check_trace=False)
    assert seen == list("abc")
