import contextlib
import math
import sys
from math import ceil

import numpy as np
import pytest
import torch
from numpy import floor

from tests.support import extra, follows, install, needs, python, randn, repairs, trace, via_onnx, where_applied

pytestmark = where_applied("size-math")

MODELS = {
    "ceil": lambda x: x[: math.ceil(x.size(0) / 4)],
    "imported by name": lambda x: x[: ceil(x.size(0) / 4)],
    "floor in float64": lambda x: x[: math.floor(x.size(0) * 0.7)],
    "sqrt": lambda x: x / math.sqrt(x.size(0)),
    "log": lambda x: x * math.log(x.size(0)) * math.log(x.size(0), 3),
    "a whole log10": lambda x: x * math.floor(math.log10(x.size(0))),
    "a power of two": lambda x: x.new_ones((2 ** math.ceil(math.log2(x.size(0))),)),
    "np.ceil is a float": lambda x: x.long() * np.ceil(x.size(0) / 4),
    "astype": lambda x: x[: np.floor(x.size(0) / 2).astype(int)],
    "numpy's, imported by name": lambda x: x.long() * floor(x.size(0) / 4),
    "numpy's, with a star": lambda x: x.long() * np.maximum(*x[None].shape),
    "np.prod": lambda x: x / np.prod(x[None].shape),
}


@pytest.mark.parametrize("route", [follows, pytest.param(via_onnx, marks=needs("1.11"))])
@pytest.mark.parametrize("name", MODELS)
def test_it_follows(name, route):
    faults = AssertionError, RuntimeError, TypeError, AttributeError
    repairs("size-math", lambda: route(MODELS[name], *randn(9, 90, 16, 1000)), faults)


def test_an_error_is_maths_own():
    install()
    with pytest.raises(ValueError, match="math domain error|expected a nonnegative"):
        trace(lambda x: x * math.sqrt(-x.size(0)), (torch.ones(3),))


@needs("1.9")  # torch 1.8 itself does not import without it
def test_numpy_is_optional():
    python("""
        import sys
        sys.modules["numpy"] = None
        import math, torch, torchshims
        from torchshims.capture import jit
        torchshims.install(strict=True)
        traced = jit.function("trace")(lambda x: x[: math.ceil(len(x) / 2)], (torch.ones(4),))
        assert len(traced(torch.ones(9))) == 5
    """)


def test_an_extension_that_is_imported_during_a_trace_gets_numpys_own_functions():
    """It takes them for C structures."""
    extra("ml_dtypes", "2.13.0")
    python("""
    import sys, numpy, torch, torchshims
    torchshims.install()
    assert "ml_dtypes" not in sys.modules

    def model(x):
        import ml_dtypes
        assert numpy.rint(numpy.ones(1, ml_dtypes.bfloat16)).dtype == ml_dtypes.bfloat16
        return x[: int(numpy.ceil(x.size(0) / 2))]

    assert len(torch.jit.trace(model, torch.ones(4))(torch.ones(9))) == 5
    """)


def test_numba_compiles_during_a_trace_and_afterwards():
    extra("numba", "1.11.0")
    python("""
    import math, numpy, torch, torchshims
    from numpy import ceil
    torchshims.install()

    def table():
        return numpy.sqrt(numpy.full(1, 4.0)) * ceil(math.sqrt(8.0))

    def model(x):
        import numba
        return x[: int(numpy.ceil(x.size(0) / 2))] * torch.from_numpy(numba.njit(table)())

    assert torch.jit.trace(model, torch.ones(4))(torch.ones(9)).tolist() == [6] * 5
    import numba
    assert numba.njit(lambda a: numpy.exp(a) * math.exp(a))(0.0) == 1
    """)


def test_only_a_call_of_numpys_function_meets_the_wrapper():
    def look():
        return [np.floor, floor, vars(np)["floor"], (lambda given, other: given)(np.floor, 1), dict(f=np.floor)["f"]]

    def model(x):
        seen.extend(look())
        assert dir(np) == listed
        return x.long() * np.floor(x.size(0) / 4)

    seen, stock, names, listed = [], np.floor, list(vars(np)), dir(np)
    install()
    assert trace(model, (torch.ones(4),))(torch.ones(9))[0] == 2
    assert seen and all(each is stock for each in seen)
    assert list(vars(np))[: len(names)] == names


def test_a_function_of_numpys_that_the_model_replaces_is_the_one_called(monkeypatch):
    def model(x):
        monkeypatch.setattr(np, "log10", lambda n: 7)
        return x * np.log10(x.size(0))

    install()
    assert trace(model, (torch.ones(4),), check_trace=False)(torch.ones(1)) == 7


@pytest.mark.parametrize("is_alone", [True, False])
def test_numpy_on_a_python_without_the_gil(monkeypatch, is_alone):
    """Beside another thread, numpy's names cannot be exchanged safely."""

    def model(x):
        return x * int(np.ceil(x.size(0) / 2))

    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: False, raising=False)
    monkeypatch.setattr(sys, "_current_frames", lambda: dict.fromkeys(range(1 if is_alone else 2)))
    install()
    traced = trace(model, (torch.ones(3),))
    with contextlib.nullcontext() if is_alone else pytest.raises(Exception, match="torchshims guard"):
        assert torch.equal(traced(torch.ones(9)), model(torch.ones(9)))
