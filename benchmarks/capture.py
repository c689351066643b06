"""Eager ops, capturing a model that needs no repair, and running one that did."""

import importlib.util
import math
import operator
import statistics
import sys
import threading
import timeit

import torch
import wrapt
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import torchshims
from benchmarks.timing import ratio, repeated
from torchshims.capture import jit, probing

trace, script = jit.function("trace"), jit.function("script")


def shims_against_stock(prepare, rounds):
    def after(switch):
        return lambda: switch() or prepare()

    return ratio(after(torchshims.install), after(torchshims.uninstall), rounds)


def transformer(layers):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64), layers).eval()


def narrow(layers):
    return nn.Sequential(*[nn.TransformerEncoderLayer(16, 2, 32) for _ in range(layers)]).eval()


def unchecked_trace(model, x):
    return trace(model, x, check_trace=False)


def first_script():
    model = transformer(4)
    # torch keeps the types that it has compiled. Without this, only the first round would compile.
    torch.jit._recursive.concrete_type_store = torch.jit._recursive.ConcreteTypeStore()
    return lambda: script(model)


def one_line():
    def model(x):
        return x * 2 + 1

    return lambda: script(model)


def symbolic():
    from torch import fx

    model = nn.Sequential(*[nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.ReLU()) for _ in range(20)])
    return lambda: fx.symbolic_trace(model)


class NeedsRepair(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(32, 64)

    def forward(self, x, lengths):
        output = self.lstm(pack_padded_sequence(x, lengths.tolist()))[0]
        padded = pad_packed_sequence(output, total_length=lengths.max().item())[0]
        return padded * (padded.gt(0).eq(False) * True)


class ByHand(NeedsRepair):
    def forward(self, x, lengths):
        zeros = x.new_zeros(1, x.size(1), 64)
        output = self.lstm(pack_padded_sequence(x, lengths), (zeros, zeros))[0]
        padded = pad_packed_sequence(output, total_length=lengths.max())[0]
        return padded * self.mask(padded)

    def mask(self, padded):
        return padded.gt(0).eq(0) * padded.new_ones((), dtype=torch.bool)


class Simplified(ByHand):
    def mask(self, padded):
        return ~padded.gt(0)


class WithNumbers(nn.Module):
    """The same padding of EfficientNet, and the scale of attention."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(8, 64, 3, 2)

    def forward(self, x, lengths):
        missing, scale, longest = self.numbers(x, lengths)
        return self.conv(nn.functional.pad(x, [missing // 2, missing - missing // 2]))[:longest] / scale

    def numbers(self, x, lengths):
        missing = max((math.ceil(x.size(2) / 2) - 1) * 2 + 3 - x.size(2), 0)
        return missing, math.sqrt(len(x)), int(lengths.max().item())


class NumbersByHand(WithNumbers):
    def numbers(self, x, lengths):
        missing = (((x.size(2) / 2).ceil().long() - 1) * 2 + 3 - x.size(2)).clamp(min=0)
        return missing, x.size(0).float().sqrt(), lengths.max()


def fixed_cost():
    """Of a trace with next to nothing in it. Most of that is the search of the imported modules."""

    def milliseconds(switch):
        switch()
        call = repeated(1, lambda: trace(nn.Sequential(), x, check_trace=False))
        return statistics.median(timeit.repeat(call, number=1, repeat=100)) * 1000

    x = torch.ones(1)
    return f"{milliseconds(torchshims.install) - milliseconds(torchshims.uninstall):+.1f} ms"


def repaired_against(rewritten, kind=NeedsRepair, width=32):
    inputs, model = (torch.randn(30, 8, width), torch.arange(30, 14, -2)), kind().eval()
    rewritten.eval().load_state_dict(model.state_dict())
    torchshims.install()
    repaired = trace(model, inputs)
    torchshims.uninstall()
    by_hand = trace(rewritten, inputs, check_trace=False)  # one of them is written for traced sizes alone
    probing.expect_same(repaired(*inputs), by_hand(*inputs))
    with torch.no_grad():
        return ratio(lambda: repeated(30, repaired, *inputs), lambda: repeated(30, by_hand, *inputs), 100)


def while_tracing(call, weights=1):
    """Times `call` on this thread while another is in the middle of a trace, against the same with no trace."""
    started, done, threads = threading.Event(), threading.Event(), []

    class Waiting(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(weights))

        def forward(self, x):
            started.set()
            done.wait()
            return x * 2

    model = Waiting()

    def quiet():
        done.set()
        while threads:
            threads.pop().join()
        return call

    def busy():
        quiet(), started.clear(), done.clear()
        threads.append(threading.Thread(target=lambda: trace(model, torch.ones(1), check_trace=False)))
        threads[0].start()
        started.wait()
        return call

    torchshims.install()
    try:
        return ratio(busy, quiet, 50)
    finally:
        quiet()


def measure():
    small = torch.ones(4)
    compare = repeated(20000, operator.eq, small, small)
    yield "eager ==", shims_against_stock(lambda: compare, 100)
    wrapper = wrapt.FunctionWrapper(torch.Tensor.__eq__, lambda stock, _, args, kwargs: stock(*args, **kwargs))
    wrapped, plain = (repeated(20000, call, small, small) for call in (wrapper, torch.Tensor.__eq__))
    yield "eager ==, behind a wrapt wrapper", ratio(lambda: wrapped, lambda: plain, 100)

    one = torch.ones(1)
    yield "eager .item(), while another thread traces", while_tracing(repeated(20000, lambda: one.item()))
    # Writes are watched for a model whose weights are too large to copy.
    assign = repeated(5000, operator.setitem, small, 0, 1.0)
    yield "eager x[0] = 1, while it traces 32 MB of weights", while_tracing(assign, 2**23)

    x = torch.randn(10, 2, 32)
    for layers, rounds in (4, 100), (40, 20):
        call = repeated(1, trace, transformer(layers), x)
        yield f"jit.trace, {layers} Transformer layers", shims_against_stock(lambda call=call: call, rounds)
    for layers, rounds in (4, 100), (40, 20):
        call = repeated(1, unchecked_trace, narrow(layers), torch.randn(5, 2, 16))
        yield f"the same with no check, {layers} narrow layers", shims_against_stock(lambda call=call: call, rounds)
    yield "jit.script, 4 Transformer layers", shims_against_stock(first_script, 50)
    yield "jit.script, a function of one line", shims_against_stock(one_line, 50)
    yield "fx.symbolic_trace, 60 layers", shims_against_stock(symbolic, 30)

    yield "running a repaired model, against the same ops by hand", repaired_against(ByHand())
    yield "running a repaired model, against a simplified one", repaired_against(Simplified())
    yield "running a model with numbers, against tensors by hand", repaired_against(NumbersByHand(), WithNumbers, 512)

    yield "fixed cost of a trace", fixed_cost()
    if importlib.util.find_spec("transformers"):
        importlib.import_module("transformers").BertModel  # noqa: B018, as that loads it
        yield f"the same with transformers ({len(sys.modules)} modules)", fixed_cost()
