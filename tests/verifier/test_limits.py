"""verify ends, and leaves things as they were."""

import collections
import enum
import os
import signal
import sys
import threading

import pytest
import torch
from torch import nn

from tests.support import needs
from tests.verifier.support import left_out, r
from torchshims import verify

pytestmark = needs("1.4")


def test_tensors_anywhere_and_gradients_are_restored():
    class Slotted:
        __slots__ = ("total",)

    class Cache:
        def __init__(self):
            self.keys, self.steps, self.inner = collections.deque(), 0, Slotted()
            self.inner.total = torch.zeros(3)

    class Model(nn.Linear):
        def forward(self, x):
            self.cache.keys.append(x)
            self.cache.steps += 1
            self.cache.inner.total = self.cache.inner.total + 1
            self.nested[0]["sum"].add_(x.sum(0))
            super().forward(x).sum().backward()
            return x + outside.add_(1)

    def call(x):
        return model(x) + outside

    model, outside, x = Model(3, 3).eval(), torch.zeros(3), r(2, 3)
    model.cache, model.nested, model.bias.grad = Cache(), [{"sum": torch.zeros(3)}], torch.ones(3)
    verify(call, x)
    assert (list(model.cache.keys), model.cache.steps, model.weight.grad) == ([], 0, None)
    assert not torch.cat([model.cache.inner.total, model.nested[0]["sum"], outside, model.bias.grad - 1]).sum()


def doubling(x):
    while x.max() < 100:
        try:
            x = x * 2
        except Exception:
            pass
    return x


@pytest.mark.skipif(not hasattr(signal, "alarm"), reason="needs an alarm")
def test_a_variation_that_never_ends_leaves_the_alarm_alone():
    signal.alarm(1000)
    try:
        report = verify(doubling, torch.rand(2, 3) + 1, timeout=0.2)
    finally:
        assert signal.alarm(0) > 900
    assert "more than 0.2 s" in left_out(report)["x: all negative"] and "see timeout=" in str(report)
    assert not report.ok and "torchshims verify" not in [each.name for each in threading.enumerate()]


@pytest.mark.skipif(not hasattr(signal, "alarm"), reason="needs an alarm")
def test_the_hosts_alarm_is_no_refusal_of_the_models():
    def deadline(*_):
        raise TimeoutError

    def model(x):
        if x.size(0) == 3:
            os.kill(os.getpid(), signal.SIGALRM)
        return x * 2

    before = signal.signal(signal.SIGALRM, deadline)
    try:
        with pytest.raises(TimeoutError):
            verify(model, r(2))
    finally:
        signal.signal(signal.SIGALRM, before)


def test_a_model_that_exits_refuses_that_input():
    report = verify(lambda x: sys.exit(0) if x.size(0) == 3 else x * 2, r(2))
    assert "SystemExit" in left_out(report)["axis 0 of x: 2 -> 3"]


def test_an_array_is_restored():
    class Counting(nn.Module):
        def forward(self, x):
            self.calls += 1
            return x * 2

    model = Counting()
    model.calls = torch.zeros(1).numpy()
    assert verify(model, r(2)).ok and model.calls[0] == 0


def test_the_time_limit_holds_on_any_thread():
    reports = []
    thread = threading.Thread(target=lambda: reports.append(verify(doubling, torch.ones(1), timeout=0.1)))
    thread.start()
    thread.join(60)
    assert "x: all negative" in left_out(reports[0])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process its memory")
def test_a_variation_that_needs_too_much_memory():
    import resource

    def model(x):
        return x + x.new_ones(x.size(0) ** (x.size(0) * 2 - 5)).sum()  # 4 GB and more from a size of 8

    before = resource.getrlimit(resource.RLIMIT_DATA)
    report = verify(model, r(4), memory=2**28)
    assert "more than 256 MB" in left_out(report)["axis 0 of x: 4 -> 8"] and "see memory=" in str(report)
    assert resource.getrlimit(resource.RLIMIT_DATA) == before


def test_the_events_that_windows_lists_among_its_signals(monkeypatch):
    monkeypatch.setattr(signal, "Signals", enum.IntEnum("Signals", {"CTRL_C_EVENT": 0, "SIGINT": signal.SIGINT}))
    with pytest.raises(ValueError):
        signal.getsignal(signal.Signals.CTRL_C_EVENT)
    report = verify(lambda x: x.view(3, 2), torch.randn(3, 2))
    assert report.ok
