import inspect
import logging

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

import torchshims
from tests.shims.guards.routes import default_onnx, everywhere, guarded, ints, onnx, refusal, saved, traced
from tests.support import Wrapped, agrees, needs, one_side, python, randn, to_onnx, torch_in, trace
from torchshims.capture import jit

pytestmark = needs("1.9")


def aligned(x):
    if x.size(1) % 8:
        x = nn.functional.pad(x, (0, 8 - x.size(1) % 8))
    return x.mean(1)


def raises_in(model, *example):
    torchshims.install(guards=True)
    return str(trace(model, example).inlined_graph).count("prim::RaiseException")


@everywhere
@one_side
def test_a_branch_keeps_its_side_until_undo(route):
    example, alike, unlike = randn((2, 13), (3, 19), (2, 16))
    error = guarded(route, aligned, example, alike, unlike)
    assert f" test_traced.py:{inspect.getsourcelines(aligned)[1] + 1} (if x.size(1) % 8:)" in error
    assert "Capture the model again" in error and "tests/" not in error
    for switch in lambda: torchshims.install(guards=False), torchshims.uninstall:
        switch()
        with pytest.raises(AssertionError):
            agrees(route(aligned, example, alike, unlike), aligned, unlike)


@everywhere
@pytest.mark.parametrize(
    "model",
    [
        lambda x: sum(x[:, step] * step for step in range(x.size(1))),
        lambda x: sum(row * step for step, row in enumerate(x.t())),
        lambda x: x * sum(range(len(x.t()))),
    ],
)
@one_side
def test_a_loop_keeps_its_count(route, model):
    if route is default_onnx and torch_in("2.8", "2.10"):
        pytest.skip("those releases may fix the axis of the file's input, and then no guard speaks")
    assert " 5, " in guarded(route, model, *randn((2, 5), (3, 5), (2, 9)))


def written_through_a_view(n):
    held = torch.zeros(2)
    held[0] = n.sum()
    return n * 2 if held.sum() > 6 else n


def written_after_the_branch(n):
    flag = n.sum() > 6
    result = n * 2 if flag else n
    flag.zero_()
    return result


@traced
@pytest.mark.parametrize(
    "model",
    [
        lambda n: n * 2 if n.sum() > 6 else n,
        lambda n: n * 2 if n.sum().item() > 6 else n,
        lambda n: n * 2 if 4 in n else n,
        lambda n: n * 2 if torch.equal(n.max(), torch.tensor(4)) else n,
        lambda n: n * 2 if torch.allclose(n.max().float(), torch.tensor(4.0)) else n,
        lambda n: n * [0, 1, 5, 7, 9][n.max()],
        lambda n: n * {"4": 2, "3": 5}[f"{n.max()}"],
        lambda n: n * int(np.square(n.max().numpy())),
        written_through_a_view,
        written_after_the_branch,
    ],
)
@one_side
def test_decisions_on_data(route, model):
    guarded(route, model, ints(4, 1, 2), ints(2, 4, 4, 1), ints(3, 1, 2))


@traced
@pytest.mark.parametrize("detour", [lambda t: sum(t.tolist()), lambda t: float(t.numpy().sum())])
def test_an_array_keeps_its_shape_and_values(route, detour):
    def model(x, t):
        return x * detour(t.exp())

    x, t = torch.randn(2), torch.tensor([0.5, -1.0, 2.0])
    guarded(route, model, (x, t), (torch.randn(4), t), (x, t.flip(0)))
    guarded(route, model, (x, t[:1]), (torch.randn(4), t[:1]), (x, t[:1].repeat(3)))


@traced
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float64"])
@one_side
def test_outputs_of_any_dtype(route, dtype):
    dtype = getattr(torch, dtype)
    guarded(
        route, lambda x: (aligned(x).abs().to(dtype), x[0, 0].abs().to(dtype), x), *randn((2, 13), (3, 19), (2, 16))
    )


@one_side
def test_it_survives_freezing_and_needs_no_torchshims(tmp_path):
    torchshims.install(guards=True)
    frozen = torch.jit._freeze.freeze(saved(aligned, *randn((2, 13))).eval())
    agrees(frozen, aligned, *randn((3, 19)))
    assert "test_traced.py" in refusal(frozen, *randn((2, 16)))
    jit.function("save")(frozen, str(tmp_path / "model.pt"))
    code = f"""
        import sys, torch
        try:
            torch.jit._serialization.load({str(tmp_path / "model.pt")!r})(torch.ones(2, 16))
        except Exception as error:
            print("torchshims guard" in str(error), "torchshims" in sys.modules)
    """
    assert python(code).stdout.split()[-2:] == ["True", "False"]


def printing(x):
    total = x.sum().item()
    print("total", total, f"{x.mean():.2f}", x.tolist(), [each.item() for each in x[0, :1].clone().expand(1)])
    logging.getLogger("model").warning("%d rows and %s", len(x), total)
    return x * total


def packing(convert):
    def model(x, n):
        lengths = convert(n)
        return rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, lengths))[0]

    return model


def test_what_is_no_decision_gets_no_guard():
    weight = torch.ones(2)
    assert not raises_in(printing, torch.ones(2, 3))
    assert not raises_in(lambda x: x.view(x.size(0), -1)[: len(x) - 1] * int(x.sum()), torch.ones(2, 3))
    assert not raises_in(lambda x: x if weight.sum() > 0 else -x, torch.ones(2))
    assert not raises_in(nn.GRU(3, 3), torch.ones(4, 2, 3))


@traced
@pytest.mark.parametrize("model", [lambda x: x.unflatten(1, (2, 3)), lambda x: x.new(x.size(0), 6).zero_() + x])
def test_a_size_that_a_shim_hands_to_an_op_gets_no_guard(route, model):
    example, other = randn((2, 6), (4, 6))
    torchshims.install(guards=True, skip="devices")  # which would stand between the two
    agrees(route(model, example, other), model, other)


@traced
@pytest.mark.parametrize(
    "line",
    [
        lambda x, n: [1, 2, 3, 4, 5, 6][n] * x.view(-1, n),
        lambda x, n: [1, 2, 3, 4, 5, 6][n] * x.flatten().unflatten(0, (-1, n)),
        lambda x, n: sum(range(n)) * x.new(1, n).fill_(1) + x,
    ],
)
def test_an_index_is_guarded_though_an_op_on_its_line_takes_it_too(route, line):
    guarded(route, lambda x: line(x, x.size(1)), *randn((2, 3), (4, 3), (2, 5)))


@pytest.mark.parametrize(
    "line",
    [
        lambda x, m, n: x.view(m, n) + x.view((m, n)) + x.reshape(-1, n),
        lambda x, m, n: torch.zeros(m, n) + torch.full((m, n), 1.0) + x.new_ones(1, n),
        lambda x, m, n: x.expand(1, m, n) + x.as_strided((m, n), (n, 1)),
        lambda x, m, n: x.repeat(1, n).roll((m, n), (0, 1)),
    ],
)
def test_no_size_in_a_list_gets_a_guard(line):
    assert not raises_in(lambda x: line(x, x.size(0), x.size(1)), torch.ones(2, 3))


@needs("2.8")
def test_lengths_that_a_shim_follows_are_guarded_only_if_python_reads_them_too():
    def as_array(x, n):
        lengths = n.numpy()
        return rnn.pack_padded_sequence(x, lengths).data

    def read_too(x, n):
        lengths = n.numpy()
        return rnn.pack_padded_sequence(x, lengths).data * int(lengths.sum())

    def rebound(x, n):
        n = n.numpy()
        packed, n = rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, n))
        return packed * n.sum()

    def pack_and_read(x, lengths):
        return rnn.pack_padded_sequence(x, lengths).data * int(lengths[0])

    example = torch.ones(4, 2, 3), torch.tensor([4, 2])
    assert not raises_in(rebound, *example) and not raises_in(packing(lambda n: n.numpy()), *example)
    assert raises_in(lambda x, n: pack_and_read(x, n.numpy()), *example)
    assert not raises_in(packing(lambda n: n.tolist()), *example) and not raises_in(as_array, *example)
    assert raises_in(packing(lambda n: sorted(n.tolist(), reverse=True)), *example) and raises_in(read_too, *example)
    assert raises_in(lambda x, n: x.split((n - 1).tolist())[0], *example)


def test_a_model_with_no_exit_keeps_its_graph():
    model, example = nn.Sequential(nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.Flatten()).eval(), torch.ones(2, 3, 5)
    torchshims.install(guards=False)
    before = trace(model, example).code, to_onnx(model, (example,))
    torchshims.install(guards=True)
    assert (trace(model, example).code, to_onnx(model, (example,))) == before


@one_side
def test_a_flag_does_not_become_an_input_of_the_file():
    class Model(nn.Module):
        def forward(self, x, augment=False):
            return x.flip(0) if augment else aligned(x)

    torchshims.install(guards=True)
    axes = {"x": {1: "steps"}}  # or torch 1.10 would fold the guard away
    file = to_onnx(Model(), (torch.ones(2, 13), False), opset_version=11, input_names=["x"], dynamic_axes=axes)
    assert len(file.graph.input) == 1 and any("guard" in node.name for node in file.graph.node)


@one_side
def test_an_example_that_is_a_bare_tensor_gets_its_guards():
    torchshims.install(guards=True, strict=True)
    file = to_onnx(Wrapped(aligned), torch.ones(2, 13), opset_version=11, input_names=["x"], dynamic_axes={"x": [1]})
    assert any("guard" in node.name for node in file.graph.node)


@one_side
def test_equal_checks_are_merged():
    def twice(x):
        for _ in range(2):
            x = x if x.size(0) > 1 and x.sum() > 0 else -x
        return x * 2

    def written_between(x):
        y = x.clone()
        for _ in range(2):
            y[0] = 1 if y.sum() > 0 else 2
        return y

    assert raises_in(twice, torch.ones(2)) == raises_in(written_between, torch.ones(2)) == 2


def written_through_numpy(x):
    y = x.clone()
    y.numpy()[0] = 2
    return y


def assigned(x):
    y = x.clone()
    y.data = x * 1
    return y


def written_constant(x):
    total = torch.FloatTensor([1, 2, 3])
    return total.add_(x) * 2


@pytest.mark.parametrize(
    "model, reason",
    [
        (written_through_numpy, "written to"),
        (assigned, "assignment to .data"),
        (written_constant, "would last into the next call"),
    ],
)
def test_a_line_that_cannot_be_guarded_is_refused_after_one_run(model, reason, capsys):
    torchshims.install(skip="legacy-tensors")  # which records the assignment
    with pytest.raises(NotImplementedError, match=f"(?s)refuses this capture.*test_traced.py:.*{reason}.*trust="):
        trace(Wrapped(lambda x: print("run") or model(x)), torch.ones(3))
    assert capsys.readouterr().out == "run\n"


def test_an_array_beyond_the_room_for_copies_is_still_guarded():
    example = (torch.randn(5_000_000),)
    guarded(saved, lambda x: x * float(x.numpy().max()), example, example, (example[0].flip(0),))


def test_a_test_that_onnx_cannot_compute_is_refused_alone():
    def model(x):
        y = aligned(x)
        return y if x.exp().igamma(x.exp()).sum() > -1e9 else -y

    torchshims.install()
    with pytest.raises(NotImplementedError, match="igamma.*cannot translate") as raised:
        onnx(model, *randn((2, 13), (3, 19)))
    assert "% 8" not in str(raised.value)


@needs("1.0", "1.1")
def test_an_assignment_that_the_tracer_drops_is_refused():
    def model(x):
        y = x * 2
        y[0] = x[1]
        return y

    example, other = randn((3, 2), (3, 2))
    with pytest.raises(AssertionError):
        agrees(saved(model, example), model, other)
    torchshims.install(strict=True)
    with pytest.raises(NotImplementedError, match="would drop the assignment"):
        saved(model, example)
