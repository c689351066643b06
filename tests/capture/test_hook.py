"""Nothing of a capture is felt outside it: not on other threads, in a child process, or afterwards."""

import copy
import functools
import gc
import importlib
import os
import pickle
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.support import install, needs, python, same, script, torch_in, trace
from torchshims.capture.modules import used_by
from torchshims.core import frames


def while_another_thread_traces(action):
    started, done = threading.Event(), threading.Event()

    def model(x):
        started.set()
        done.wait()
        return x * 2

    with ThreadPoolExecutor(1) as pool:
        tracing = pool.submit(trace, model, (torch.ones(1),), check_trace=False)
        try:
            assert started.wait(60)
            return action()
        finally:
            done.set()
            tracing.result()


@needs("1.8")
def test_an_op_that_the_model_keeps_passes_for_the_original():
    kept, stock = [], [F.avg_pool2d, torch.tensor]
    install()
    trace(lambda x: kept.extend([F.avg_pool2d, torch.tensor]) or x + 1, (torch.ones(1),), check_trace=False)
    assert kept == stock and set(kept) == set(stock) and kept[0] is not stock[0]
    for clone in copy.deepcopy(kept), map(copy.copy, kept):
        assert list(map(id, clone)) == list(map(id, stock))
    first = 0 if torch_in("1.9") else 1  # older torch cannot pickle its own avg_pool2d
    assert list(map(id, pickle.loads(pickle.dumps(kept[first:])))) == list(map(id, stock[first:]))
    same(kept[1]([1.0]), torch.ones(1))


@needs("1.4")
def test_a_module_that_is_first_imported_in_a_trace_can_be_scripted(tmp_path, monkeypatch):
    source = "from torch.nn.functional import avg_pool2d\ndef pool(x):\n    return avg_pool2d(x, 2)\n"
    (tmp_path / "late_ops.py").write_text(source)
    monkeypatch.syspath_prepend(str(tmp_path))
    install()
    x = torch.randn(1, 1, 4, 4)
    trace(lambda x: importlib.import_module("late_ops").pool(x), (x,))
    late = sys.modules.pop("late_ops")
    assert late.avg_pool2d is F.avg_pool2d
    same(script(late.pool)(x), F.avg_pool2d(x, 2))


@needs("1.13")
def test_torchs_cached_tables_hold_its_own_objects():
    python("""
        import torchshims.auto, torch
        torch.jit.trace(lambda x: torch.overrides.resolve_name(torch.add) and x * 2, torch.ones(1))
        for name in "__iadd__", "item", "view":
            assert torch.overrides.resolve_name(getattr(torch.Tensor, name)) == "torch.Tensor." + name
        assert torch.overrides.resolve_name(torch.nn.functional.avg_pool2d) == "torch.nn.functional.avg_pool2d"
    """)


@needs("1.8")
def test_a_subclass_finds_the_method_in_its_table():
    handled = {torch.Tensor.item: lambda tensor: 2.0}

    class Scaled(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return handled[func](*args) if func in handled else super().__torch_function__(func, types, args, kwargs)

    scale, x = torch.ones(1).as_subclass(Scaled), torch.randn(3)
    install()
    same(trace(lambda x: x * scale.item(), (x,))(x), x * 2)


@needs("1.8")
def test_a_subclass_gets_no_keywords_that_the_model_did_not_pass():
    class Seen(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return kwargs

    tensor = torch.ones(3).as_subclass(Seen)
    assert frames.as_caller(tensor.new_ones)(3) == tensor.new_ones(3)


def test_another_thread_gets_torchs_own_methods():
    install()
    assert while_another_thread_traces(lambda: type(torch.ones(1).item)) is type(torch.ones(1).item)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_meanwhile_is_stock():
    def fork():
        child = os.fork()
        if not child:
            os._exit(torch.tensor is not stock)
        assert torch.tensor is not stock
        return os.waitpid(child, 0)[1]

    stock = torch.tensor
    install()
    assert while_another_thread_traces(fork) == 0


def test_an_interrupt_at_any_call_of_ours_leaves_nothing_behind():
    def is_reached(nth):
        calls = []

        def count(frame, event, argument):
            if event == "call" and frames.is_ours(frame):
                calls.append(1)
                if len(calls) == nth:
                    raise KeyboardInterrupt

        sys.setprofile(count)
        try:
            trace(lambda x: x * 2, (torch.ones(1),), check_trace=False)
        except (KeyboardInterrupt, RuntimeError):  # old releases turn one into the other
            assert len(calls) >= nth
        finally:
            sys.setprofile(None)
        return len(calls) >= nth  # Python ignores an interrupt while it closes a generator.

    def surface():
        return {**vars(torch.Tensor), **vars(F), "tensor": torch.tensor, "code": F.lp_pool2d.__code__}

    install()
    stock, nth = surface(), 1
    while is_reached(nth):
        trace(lambda x: x + 1, (torch.ones(1),), check_trace=False)
        assert not [name for name, value in surface().items() if stock.get(name) is not value], nth
        nth += 7
    assert nth > 100


@pytest.mark.parametrize("keyword", ["stock", "module", "call"])
def test_a_watched_module_takes_any_keyword(keyword):
    class Layer(nn.Linear):
        def forward(self, **named):
            return super().forward(named[keyword])

    layer = Layer(2, 2)
    assert used_by(lambda x: layer(**{keyword: x}), (torch.ones(2),)) == [layer]


@needs("2.6")
@pytest.mark.parametrize("layer", [lambda: nn.GRU(4, 4), lambda: nn.Transformer(4, 2, 1, 1, 4).encoder])
def test_an_exported_program_stores_no_line_of_ours(layer):
    install()
    program = torch.export.export(nn.Sequential(layer()).eval(), (torch.randn(3, 2, 4),), strict=False)
    stacks = "".join(node.meta.get("stack_trace") or "" for node in program.graph.nodes)
    assert "in forward" in stacks and frames.PACKAGE not in stacks


@needs("1.8")
def test_a_failed_capture_that_a_profiler_keeps_alive_does_not_end_the_next():
    def failing(x):
        error = KeyError("no such input")
        error.kept = [each for each in gc.get_objects() if type(each) is types.GeneratorType]
        raise error

    def model(x):
        raised.value.kept.clear()
        return x / len(x)

    install()
    with pytest.raises(KeyError) as raised:
        trace(failing, (torch.ones(2),), check_trace=False)
    same(trace(model, (torch.ones(2),), check_trace=False)(torch.ones(4)), torch.ones(4) / 4)


@needs("1.8")
def test_the_search_for_caches_keeps_nothing_alive():
    table, bystander = functools.lru_cache(maxsize=None)(lambda count: torch.arange(count)), nn.Identity()
    watcher = weakref.ref(bystander)
    install()
    gc.disable()
    try:
        same(trace(lambda x: x + table(len(x)), (torch.ones(2),))(torch.ones(3)), torch.arange(3.0) + 1)
        del bystander
        assert watcher() is None
    finally:
        gc.enable()
