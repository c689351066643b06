"""A number in a trace is the plain number to Python, and is fixed everywhere once Python has consumed it."""

import copy
import gc
import json
import math
import numbers
import pickle
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchshims
from tests.support import (
    Wrapped,
    agrees,
    follows,
    install,
    needs,
    one_side,
    randn,
    script,
    to_onnx,
    torch_in,
    trace,
    via_onnx,
)

pytestmark = needs("1.8")

CONSUMERS = {
    "range": lambda n: sum(range(n)),
    "a list's index": lambda n: [5, 6, 7, 8][n],
    "a key": lambda n: {3: 2.0}[n],
    "text": lambda n: len(f"{n:03d}" + str(n) + "%d" % n),  # noqa: UP031
    "json": lambda n: len(json.dumps([n])),
    "numpy": lambda n: float((np.ones(2, "float32") / n).itemsize),
    "pickle": lambda n: pickle.loads(pickle.dumps(n)),
}


@pytest.mark.parametrize("name", CONSUMERS)
def test_a_consumed_number_is_fixed_everywhere(name):
    def model(x):
        rows = len(x)
        return x.sum() * rows * CONSUMERS[name](rows)

    example, other = randn(3, 5)
    stock = trace(model, example)
    install(guards=False)
    if name == "json":  # It takes only a real int.
        warnings.filterwarnings("ignore", "torchshims had to capture this model without size-builtins")
    agrees(trace(model, example), stock, example, other)


@one_side
def test_a_comparison_is_fixed_and_warns_but_the_number_follows():
    def model(x):
        return x / len(x) if len(x) > 2 else x

    install()
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        follows(model, *randn(3, 5))
    assert {warning.lineno for warning in seen if warning.filename == __file__} == {model.__code__.co_firstlineno + 1}


def test_it_answers_as_the_plain_number():
    def model(x):
        answers.append((type(len(x)), isinstance(len(x), torch.Tensor), isinstance(len(x) / 2, numbers.Real)))
        answers.append((torch.is_tensor(len(x)), torch.ones(1, dtype=int).dtype, type("Count", (int,), {}).__module__))
        return x * len(x)

    answers = []
    model(torch.ones(3))
    install()
    trace(model, (torch.ones(3),), check_trace=False)
    assert answers[:2] == answers[2:]


def test_it_has_a_tensors_attributes_only_where_stock_has_a_tensor():
    def model(x):
        plain = len(x), len(x) / 2 + 1, int(x.size(0)), x.sum().item(), max(len(x), x.size(0) - 1)
        traced = len(x) * x.size(0), max(len(x), x.size(0) + 1), max(x.sum(), len(x) - 1)
        names = "shape", "dtype", "dim", "to", "item", *["real"] * torch_in("1.11")  # Older tensors raise for it.
        answers.append([[hasattr(each, name) for name in names] for each in plain + traced])
        return x * len(x) * traced[0].float()

    answers = []
    trace(model, (torch.ones(3),), check_trace=False)
    install()
    traced = trace(model, (torch.ones(3),), check_trace=False)
    assert answers[0] == answers[1]
    assert traced(torch.ones(2)).tolist() == [8, 8]


def test_a_size_that_passes_for_an_int_keeps_its_methods():
    def model(x):
        return x.sum(0, keepdim=x.size(0) > 0) * (x.size(0) + 1).float()

    install()
    traced = trace(model, (torch.ones(3),), check_trace=False)  # eager's int has no such method
    agrees(traced, lambda x: x.sum(0, keepdim=True) * (len(x) + 1), *randn(3, 5))


def test_the_model_and_its_module_hold_nothing_of_ours_afterwards():
    class Model(nn.Module):
        def forward(self, x):
            self.rows, self.more = len(x), {"sizes": [int(x.size(1)), math.ceil(x.size(1) / 2)]}
            return x * 2

    model, names, functions = Model(), set(globals()), (math.ceil, np.ceil)
    install()
    trace(model, (torch.ones(3, 4),), check_trace=False)
    assert json.dumps([copy.deepcopy(model).rows, model.more]) == '[3, {"sizes": [4, 2]}]'
    assert set(globals()) - names <= {"__warningregistry__"} and math.ceil is functions[0] and np.ceil is functions[1]


def test_no_tensor_is_left_to_the_collector():
    """Before torch 1.12, it can free one that a graph still uses."""

    def model(x):
        return x[: math.ceil(len(x) / 2)].sum(0, keepdim=x.size(0) > 1) * x.max().item()

    install()
    trace(model, (torch.ones(4),))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        trace(model, (torch.ones(4),), check_trace=False)
        gc.collect()
        assert not [each for each in gc.garbage if issubclass(type(each), torch.Tensor)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_a_scripted_helper_still_compiles():
    def helper(x):
        return x * max(len(x), int(math.sqrt(float(x.size(1)))))

    install()
    follows(lambda x: script(helper)(x) + len(x), *randn((3, 4), (5, 4)))


def test_a_model_without_such_numbers_has_stocks_graph():
    def code():
        return trace(lambda x: x.view(x.size(0) // 2, -1) * math.sqrt(2) / len([1]) * int("3"), (torch.ones(4),)).code

    stock = code()
    install()
    assert code() == stock


@needs("1.11")
def test_onnx_gets_the_constant_that_it_needs():
    install()
    warnings.filterwarnings("ignore", "torchshims had to capture this model without size-builtins")  # on some releases
    via_onnx(lambda x: F.avg_pool2d(x, int(x.size(2))), *randn((2, 3, 4, 4), (5, 3, 4, 4)))


@needs("1.11")
def test_onnx_with_no_dynamic_axis_has_stocks_graph():
    def ops():
        model = Wrapped(lambda x: x.view(len(x), int(x.size(1) / 2), -1) / math.sqrt(x.size(1)))
        return [node.op_type for node in to_onnx(model, (torch.ones(3, 8),), opset_version=13).graph.node]

    install()
    ours = ops()
    torchshims.uninstall()
    assert ours == ops()


def test_a_model_may_keep_a_list_as_its_modules():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 2)
            self.modules = [self.layer]

        def forward(self, x):
            return self.modules[0](x) / len(x)

    install()
    follows(Model(), *randn((3, 2), (5, 2)))
