"""The user's functions have our code only while the model runs, and it acts as theirs does."""

import importlib.util
import sys
import threading
import traceback
from types import FunctionType

import pytest
import torch

from tests import support
from tests.flow.forms import FORMS
from tests.shims.guards import routes
from tests.support import agrees, in_threads, install, randn, trace
from torchshims.flow import rewriting

pytestmark = support.where_applied("branches")


def rewritten(function):
    return FunctionType(rewriting.of(function.__code__).code, function.__globals__, None, None, function.__closure__)


def jumps(n):
    seen = []
    for outer in range(3):
        for inner in range(3):
            if inner == n:
                continue
            if outer + inner == n + 1:
                break
            with memoryview(b""):
                if outer * inner == n - 2:
                    return seen, "inner"
            seen.append((outer, inner))
        else:
            seen.append("else")
        try:
            if outer == n - 5:
                return seen
            seen.append(1 // (n - 3))
        except ZeroDivisionError:
            continue
        seen.append(outer)
    while n:
        n -= 1
        if n % 2:
            continue
        seen.append(n)
    del seen[:1]
    return seen


@pytest.mark.parametrize("n", range(9))
def test_outside_a_capture_the_copy_does_as_the_original(n):
    assert rewritten(jumps)(n) == jumps(n)


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_the_code_is_put_back_and_an_error_has_the_users_line(error):
    seen = []

    def model(x):
        y = x * 2 if x.size(0) > 3 else x
        if error and model.__code__ != own:
            raise error("only in the copy")
        seen.append(model.__code__ == own)
        return y

    own, profiler = model.__code__, sys.getprofile()
    install()
    if error is KeyboardInterrupt:
        with pytest.raises(error) as raised:
            trace(model, randn(2)[0])
        lines = [each.line for each in traceback.extract_tb(raised.tb) if each.name == "model"]
        assert lines == ['raise error("only in the copy")']
    else:
        traced = trace(model, randn(2)[0], check_trace=False)
        assert seen == [bool(error)]
        (routes.refusal if error else lambda *args: agrees(traced, model, args[1]))(traced, randn(5)[0])
    assert model.__code__ is own and sys.getprofile() is profiler


def test_two_threads_capture_one_function_while_a_third_calls_it():
    model, *inputs = FORMS["nested_on_size_and_data"]()
    own, is_done, wanted = model.__code__, threading.Event(), [model(*each) for each in inputs]

    def capture(example):
        traced = [trace(model, example) for _ in range(4)]
        is_done.set()
        return traced

    def call():
        while not is_done.wait(0.001):
            support.same([model(*each) for each in inputs], wanted)

    install()
    first, second, _ = in_threads(lambda: capture(inputs[0]), lambda: capture(inputs[3]), call)
    assert model.__code__ is own
    for traced in first + second:
        agrees(traced, model, *inputs)


def test_a_file_that_has_changed_is_not_compiled_in_its_place(tmp_path):
    path = tmp_path / "edited_model.py"
    path.write_text("def model(x):\n    return x * 2 if x.size(0) > 3 else x + 1\n")
    spec = importlib.util.spec_from_file_location("edited_model", str(path))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    path.write_text(path.read_text().replace("x + 1", "x + 7"))
    install()
    traced = trace(module.model, (torch.ones(2),))
    agrees(traced, module.model, *randn(3))
    assert "is not what was compiled" in routes.refusal(traced, randn(5)[0])
