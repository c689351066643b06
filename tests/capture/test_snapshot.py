"""A capture that is made again starts from where the first attempt did, or else says what it cannot put back."""

import array
import collections
import dataclasses
import functools
import importlib
import itertools
import json
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.support import exported, install, needs, randn, reloaded, same, script, trace
from torchshims.capture import onnx_runtime
from torchshims.capture.snapshot import Snapshot, tensors

pytestmark = needs("1.8")

LARGE = tensors.ROOM // 4 + 1  # elements of float32
CALLS = []
STEP = 0


def again(x):
    """Zeros. `LongTensor` would take a followed number for data, so the trace is made a second time."""
    return torch.LongTensor(int(x.size(0))).zero_().sum()


class Model(nn.Module):
    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.step(self, x) + again(x)


class Slotted:
    __slots__ = ("count", "unset")


@dataclasses.dataclass
class Cache:
    keys: list = dataclasses.field(default_factory=list)

    def update(self, x):
        self.keys.append(x)
        return torch.cat(self.keys).sum()


def appended(items, x):
    items.append(x)
    return x * len(items)


def counted(owner, x):
    owner.count = getattr(owner, "count", 0) + 1
    return x * owner.count


def by_a_global(self, x):
    global STEP
    STEP += 1
    return x * STEP


def by_a_closure():
    count = 0

    def step(self, x):
        nonlocal count
        count += 1
        return x * count

    return Model(step)


def by_a_hook():
    features, model = [], Model(lambda self, x: self.layer(x), layer=nn.ReLU())
    model.layer.register_forward_hook(lambda layer, inputs, output: appended(features, output))
    return model


def by_a_class():
    class Counting(Model):
        count = 0

        def forward(self, x):
            return counted(Counting, x) + again(x)

    return Counting(None)


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = 0

    def forward(self, x):
        self.count += 1
        return x * self.count


@dataclasses.dataclass
class Position:
    model: nn.Module

    def __post_init__(self):
        self.start = appended(self.model.past, 1)


class Streaming(nn.Conv1d):
    """torch's `forward` calls the override."""

    def __init__(self):
        super().__init__(1, 1, 1)
        self.past = [0]

    def _conv_forward(self, x, *weights):
        return appended(self.past, x)


class Indirect(Model):
    @functools.lru_cache(None)  # noqa: B019
    def cached(self):
        return self.past

    def step_by_global(self, x):
        return appended(CALLS, x)


def deep(levels):
    return types.SimpleNamespace(inner=deep(levels - 1)) if levels else []


def innermost(holder):
    return holder if type(holder) is list else innermost(holder.inner)


def writing(write, size):
    def step(self, x):
        with torch.no_grad():
            write(self.weight)
        return x * self.weight[-1].detach()

    return lambda: Model(step, weight=nn.Parameter(torch.full((size,), -2.0)))


WRITES = {
    ".data": lambda w: w.data.mul_(2),
    "a method": lambda w: w.mul_(2),
    "a view": lambda w: w[-2:].__iadd__(1),
    "an index": lambda w: w.__setitem__(-1, float(w[-1]) * 2),
    "a function": lambda w: F.leaky_relu(w, 0.5, inplace=True),
    "numpy": lambda w: w.detach().numpy().__imul__(2),
    "new memory": lambda w: setattr(w, "data", w.data * 2),
}
STATEFUL = {
    "a nested cache": lambda: Model(lambda self, x: self.cache.update(x), cache=Cache()),
    "a list per layer": lambda: Model(lambda self, x: appended(self.past[0], x), past=[[]]),
    "a deque": lambda: Model(lambda self, x: appended(self.past["a"], x), past={"a": collections.deque(maxlen=4)}),
    "twenty levels": lambda: Model(lambda self, x: appended(innermost(self.held), x), held=deep(20)),
    "a slot": lambda: Model(lambda self, x: counted(self.held, x), held=Slotted()),
    "a partial": lambda: Model(lambda self, x: self.add(x), add=functools.partial(appended, [])),
    "a default": lambda: Model(lambda self, x, items=[]: appended(items, x)),
    "a global list": lambda: CALLS.clear() or Model(lambda self, x: appended(CALLS, x)),
    "a global number": lambda: globals().update(STEP=0) or Model(by_a_global),
    "a closure": by_a_closure,
    "a hook": by_a_hook,
    "a tensor's attribute": lambda: Model(lambda self, x: counted(self.held, x), held=torch.ones(1)),
    "a name that is computed": lambda: Model(
        lambda self, x: appended(getattr(self, "he" + x.device.type), x), hecpu=[0]
    ),
    "a thread's own": lambda: Model(lambda self, x: counted(self.held, x), held=threading.local()),
    "a weak set": lambda: Model(
        lambda self, x: x * (len(self.held) + 1) * (self.held.add(self) or 1), held=weakref.WeakSet()
    ),
    "a norm beside a large input": lambda: Model(
        lambda self, x: self.norm(torch.stack([x, x * 3]))[0] + self.norm.running_mean,
        norm=nn.BatchNorm1d(3),
        held=torch.ones(LARGE - 1),
    ),
    "a chain map": lambda: Model(
        lambda self, x: appended(self.held.setdefault("a", []), x), held=collections.ChainMap()
    ),
    "a scheduler": lambda: Model(
        lambda self, x: x * (self.held.step() or self.held.last_epoch),
        held=torch.optim.lr_scheduler.StepLR(torch.optim.SGD([torch.ones(1)], lr=1), 1),
    ),
    "a constructor": lambda: Model(lambda self, x: x * Position(self).start, past=[0]),
    "an override": lambda: Model(lambda self, x: self.layer(x), layer=Streaming()),
    "a cached method": lambda: Indirect(lambda self, x: appended(self.cached(), x), past=[0]),
    "a method whose name is computed": lambda: (
        CALLS.clear() or Indirect(lambda self, x: getattr(self, "step_by_" + self.mode)(x), mode="global")
    ),
    "a builtin method": lambda: Model(lambda self, x: x * self.pop(), pop=[4, 3, 2, 1].pop),
    "a class": by_a_class,
    "a scripted child": lambda: Model(lambda self, x: self.child(x), child=script(Scripted())),
    "an array": lambda: Model(lambda self, x: x * float(self.held.__iadd__(1)[0]), held=np.zeros(2)),
    "Python's generator": lambda: Model(lambda self, x: x * self.held.random(), held=random.Random(1)),
    "numpy's": lambda: Model(lambda self, x: x * self.held.random(), held=np.random.default_rng(1)),
    "numpy's older": lambda: Model(lambda self, x: x * self.held.rand(), held=np.random.RandomState(1)),
    "the global one": lambda: random.seed(1) or Model(lambda self, x: x * random.random()),
    **{f"a weight, by {name}": writing(write, 2) for name, write in WRITES.items()},
    **{f"a large weight, by {name}": writing(write, LARGE) for name, write in WRITES.items()},
}


@pytest.mark.parametrize("name", STATEFUL)
def test_the_model_and_its_trace_are_as_after_one_run(name):
    def results():
        model, x = STATEFUL[name](), torch.arange(3.0)
        traced = reloaded(trace(model, (x,), check_trace=False))
        with torch.no_grad():
            return traced(x), model(x)

    stock = results()
    install("size-builtins")
    same(results(), stock)


@needs("2.2")
def test_torchs_generators():
    def state():
        model = Model(lambda self, x: x * torch.rand(1) * torch.rand(1, generator=self.held), held=torch.Generator())
        torch.manual_seed(0)
        trace(model, (torch.ones(3),), check_trace=False)
        return torch.get_rng_state(), model.held.get_state()

    stock = state()
    install()
    same(state(), stock)


@pytest.mark.parametrize("size", [3, LARGE])
@pytest.mark.parametrize("write", [lambda x: x.add_(1), lambda x: x.unsqueeze_(1).add_(1)])
def test_an_input_is_written_to_once(write, size):
    x = torch.zeros(size)
    install()
    trace(lambda x: write(x) + again(x[:2]), (x,), check_trace=False)
    same(x, write(torch.zeros(size)))


@needs("1.11")
def test_an_onnx_export_with_no_input_names_leaves_the_model_as_after_one_run():
    pytest.importorskip("onnxruntime")
    model = writing(WRITES[".data"], LARGE)()
    model.step, step = lambda self, x: step(self, x) / len(x) * x.sum().item(), model.step
    install()
    onnx_runtime.write(model, (torch.ones(3),))
    assert model.weight[-1] == -4


@needs("2.6")
def test_an_export_starts_again_with_the_same_cache():
    class Packing(Model):
        def forward(self, x, lengths):
            return self.cache.update(x) + nn.utils.rnn.pack_padded_sequence(x, lengths.tolist()).data

    x, lengths = torch.randn(4, 2, 2), torch.tensor([4, 1])
    install()
    program = exported(Packing(None, cache=Cache()), (x, lengths))
    same(program.module()(x, lengths), Packing(None, cache=Cache())(x, lengths))


def test_a_function_that_is_traced_as_a_module():
    layer, cache = nn.Linear(3, 3), Cache()
    install()
    trace(lambda x: cache.update(layer(x)), (torch.ones(3),), check_trace=False)
    assert len(cache.keys) == 1


@pytest.mark.parametrize(
    "held", [iter([1, 2, 3]), (n for n in [1, 1, 1]), itertools.count(), itertools.cycle([1, 2]), zip("ab", "cd")]
)
def test_an_iterator_that_has_advanced_is_named(held):
    install()
    with pytest.raises(RuntimeError, match=r"cannot put back: Model\.held \(this \w+ cannot go back"):
        trace(Model(lambda self, x: x * bool(next(self.held)), held=held), (torch.ones(3),), check_trace=False)


@pytest.mark.parametrize("make", [lambda: np.zeros(LARGE), lambda: np.zeros(3)[::-1], lambda: array.array("f", [0])])
def test_so_is_an_array_that_was_not_copied_if_it_has_changed(make):
    def step(self, x):
        self.held[0] += self.by
        return x

    install(guards=False)
    same(trace(Model(step, held=make(), by=0), (torch.ones(3),), check_trace=False)(torch.zeros(2)), torch.zeros(2))
    with pytest.raises(RuntimeError, match=r"cannot put back: Model\.held \(this \w*array cannot go back"):
        trace(Model(step, held=make(), by=1), (torch.ones(3),), check_trace=False)


def used_cycle():
    cycle = itertools.cycle("ab")
    return list(itertools.islice(cycle, 3)) and cycle


def test_one_that_has_not_does_no_harm(tmp_path):
    with open(str(tmp_path / "log"), "w") as log:
        cycles = [used_cycle()] if sys.version_info < (3, 14) else []  # From then on, nothing shows a cycle's place.
        model = Model(lambda self, x: x * self.log.write("a"), log=log, _held=[iter([1]), (n for n in "a"), *cycles])
        install()
        same(trace(model, (torch.ones(3),), check_trace=False)(torch.ones(3)), torch.ones(3))


@pytest.mark.parametrize("write", [lambda w: torch.mul(w, 2, out=w), lambda w: torch.mul(w, 2, out=w.data)])
def test_a_large_tensor_that_was_written_to_unseen_is_named(write):
    install()
    with pytest.raises(RuntimeError, match=r"cannot put back: Model\.weight \(it is large"):
        trace(writing(write, LARGE)(), (torch.ones(3),), check_trace=False)


def test_a_large_tensor_is_copied_only_if_it_is_written_to():
    model, stock = nn.Sequential(nn.Linear(LARGE, 1), nn.Linear(1, LARGE)), dict(vars(torch.Tensor))
    snapshot = Snapshot.of(model)
    with snapshot.tensors.watching(), torch.no_grad():
        model(torch.ones(LARGE)).add_(1)
        model[1].bias.zero_()
    assert sorted(each.size for each in snapshot.tensors._all if each.values is not None) == [4, LARGE * 4]
    assert dict(vars(torch.Tensor)) == stock and snapshot.changed_names() == ["Linear.bias"]


def test_what_an_import_has_registered_stays(tmp_path, monkeypatch):
    (tmp_path / "late_plugin.py").write_text(f"import {__name__} as host\nhost.CALLS.append(2)\n")
    monkeypatch.syspath_prepend(str(tmp_path))
    CALLS.clear()
    install()
    model = Model(lambda self, x: importlib.import_module("late_plugin") and x * CALLS[0])
    same(trace(model, (torch.ones(3),), check_trace=False)(torch.ones(3)), torch.full((3,), 2.0))
    del sys.modules["late_plugin"]


class Recorder:
    rows = None

    def __init__(self):
        self.peaks = []

    def hook(self, layer, inputs, output):
        self.peaks.append({"peak": (output.max().item(), [len(output)])})
        type(self).rows = len(output)


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_no_number_of_ours_stays_in_what_the_model_reaches(error):
    def end(self, x):
        y = self.layer(x)
        if error:
            raise error
        return y

    model, recorder = Model(end, layer=nn.ReLU()), Recorder()
    model.layer.register_forward_hook(recorder.hook)
    install()
    try:
        trace(model, *randn(3), check_trace=False)
    except (ValueError, KeyboardInterrupt, RuntimeError):  # Old releases turn an interrupt into another error.
        assert error
    assert json.dumps([Recorder.rows, recorder.peaks]).endswith(", [3]]}]]")


def test_a_data_set_that_the_model_does_not_name_is_not_walked():
    globals()["DATA"] = [{"id": 1}]
    snapshot = Snapshot.of(Model(lambda self, x: appended(CALLS, x)))
    assert snapshot.knows(CALLS) and not snapshot.knows(globals().pop("DATA"))


def test_nor_is_an_attribute_or_a_global_of_that_name():
    model = Model(lambda self, x: x * self.CALLS, CALLS=2, trainer=Cache())
    snapshot = Snapshot.of(model)
    assert not snapshot.knows(model.trainer) and not snapshot.knows(CALLS)
