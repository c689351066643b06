"""What holds with every shim installed."""

import inspect
import pickle
import sys
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

import torchshims
from tests.support import in_threads, install, needs, one_side, python, same, script, trace

EAGER = [torch, torch.Tensor, nn.functional, nn.Module, nn.RNNBase, nn.RNN, nn.GRU, nn.LSTM, rnn, torch._C._nn]


def surface(owners):
    return {
        (owner, name, part): found
        for owner in owners
        for name, value in list(vars(owner).items())
        if not inspect.ismodule(value)
        for part, found in enumerate([value, value.__code__ if inspect.isfunction(value) else None])
    }


def changes(before, owners):
    now, missing = surface(owners), object()
    keys = {key for key in {*before, *now} if before.get(key, missing) is not now.get(key, missing)}
    return {key[1] for key in keys} - {"__warningregistry__"}


def test_eager_code_calls_torchs_own_objects():
    def stop(x):
        raise KeyError

    before = surface(EAGER)
    install()
    assert not changes(before, EAGER)
    trace(lambda x: x + 1, (torch.ones(1),))
    with pytest.raises(KeyError):
        trace(stop, (torch.ones(1),))
    assert not changes(before, EAGER)
    assert pickle.loads(pickle.dumps(rnn.pad_packed_sequence)) is rnn.pad_packed_sequence


def test_uninstall_gives_back_every_object():
    install()  # first time round, for the modules that it imports
    torchshims.uninstall()
    owners = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "torch"]
    owners += [*EAGER, torch._C.ScriptModule, torch.autograd.Variable, torch.autograd.Function]
    before = surface(owners)
    install()
    assert changes(before, owners)
    torchshims.uninstall()
    assert not changes(before, owners)


def test_other_threads_stay_eager():
    seen = []

    def look():
        lengths = torch.tensor([3, 2])
        seen.append((type(lengths.tolist()), type(lengths[0].item())))

    def model(x):
        in_threads(look)
        return x + 1

    install()
    trace(model, (torch.ones(1),))
    assert set(seen) == {(list, int)}


def test_a_trace_that_ends_does_not_unswap_another_threads():
    def model(x, lengths):
        in_threads(lambda: trace(lambda y: y + 1, (torch.ones(1),)))
        return rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, lengths), total_length=lengths.max().item())[0]

    before, x = surface(EAGER), torch.randn(5, 2, 3)
    install()
    same(trace(model, (x, torch.tensor([5, 3])))(x, torch.tensor([2, 1])), model(x, torch.tensor([2, 1])))
    assert not changes(before, EAGER)


@pytest.mark.parametrize("ours_first", [False, True])
def test_another_librarys_patch_and_our_repair_both_hold(monkeypatch, ours_first):
    def model(x, lengths):
        return rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, lengths), total_length=lengths.max().item())[0]

    def theirs(*args, **kwargs):
        calls.append(1)
        return stock(*args, **kwargs)

    stock, calls, x = rnn.pad_packed_sequence, [], torch.randn(5, 2, 3)
    if ours_first:
        install()
    monkeypatch.setattr(rnn, "pad_packed_sequence", theirs)
    install()
    traced = trace(model, (x, torch.tensor([5, 3])), check_trace=False)
    assert calls and rnn.pad_packed_sequence is theirs
    same(traced(x, torch.tensor([2, 1])), model(x, torch.tensor([2, 1])))


@one_side
def test_tracer_warnings_still_name_the_users_line():
    def model(x):
        return x * x.eq(1).any().item() * sum(x.tolist()) * x.numpy().size * torch.tensor([2.0])

    def places():
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            trace(model, (torch.ones(1),), check_trace=False)
        return [(w.filename, w.lineno, str(w.message)) for w in seen if w.category is torch.jit.TracerWarning]

    stock = places()
    install()
    assert stock and places() == stock


@needs("1.4")
def test_a_model_that_needs_no_repair_gets_stocks_graph():
    def code():
        graph = trace(layer, (torch.ones(3, 2, 8),)).inlined_graph  # its nodes do not keep it alive
        return [node.kind() for node in graph.nodes()]

    layer = nn.TransformerEncoderLayer(8, 2, 16).eval()
    if not hasattr(trace(nn.ReLU(), (torch.ones(1),)), "inlined_graph"):
        pytest.skip("no inlined_graph")
    stock = code()
    install()
    assert code() == stock


@needs("1.4")
def test_script_inside_a_trace_sees_torchs_source():
    def helper(x, lengths):
        return rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, lengths))[0] * torch.tensor([2.0]).float()

    made = []
    install()
    trace(lambda x: made.append(script(helper)) or x + 1, (torch.ones(1),), check_trace=False)
    args = torch.randn(4, 2, 3), torch.tensor([3, 1])
    same(made[0](*args), helper(*args))


@needs("2.1")
def test_compile_takes_a_whole_graph():
    def model(x):
        return x.masked_fill((x > 0) == False, 0)

    install()
    x = torch.randn(4)
    same(torch.compile(model, backend="eager", fullgraph=True)(x), model(x))


def test_what_is_saved_runs_without_us(tmp_path):
    def model(x, lengths):
        padded = rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, lengths), total_length=lengths.max().item())[0]
        return padded * padded.gt(0).eq(False).float()

    class Model(nn.Module):
        forward = staticmethod(model)

    install()
    trace(Model(), (torch.randn(5, 2, 3), torch.tensor([5, 3]))).save(str(tmp_path / "model.pt"))
    args = torch.randn(7, 2, 3), torch.tensor([6, 1])
    torch.save((args, model(*args)), str(tmp_path / "case.pt"))
    python(f"""
        import sys, torch
        load = getattr(torch.jit, "load", None) or torch.jit._serialization.load
        args, eager = torch.load({str(tmp_path / "case.pt")!r})
        assert torch.equal(load({str(tmp_path / "model.pt")!r})(*args), eager)
        assert "torchshims" not in sys.modules
    """)


def test_a_second_install_after_another_librarys_patch(monkeypatch):
    def model(x, lengths):
        return stock(rnn.pack_padded_sequence(x, lengths), total_length=lengths.max().item())[0]

    stock, x = rnn.pad_packed_sequence, torch.randn(5, 2, 3)
    install("pad-length")
    monkeypatch.setattr(rnn, "pad_packed_sequence", lambda *args, **kwargs: None)
    install()
    same(trace(model, (x, torch.tensor([5, 3])))(x, torch.tensor([2, 1])), model(x, torch.tensor([2, 1])))
