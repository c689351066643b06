import pytest
import torch
import torch.nn.functional as F

from tests.support import follows, install, needs, randn, repairs, trace, via_onnx, where_applied

pytestmark = where_applied("eager-sizes")
FAULTS = AssertionError, RuntimeError, TypeError, IndexError


def asks_for_an_int(x):
    if not isinstance(x.size(0), int):
        raise TypeError("no int")
    return x.reshape(x.size(0), -1)


MODELS = {
    "isinstance": asks_for_an_int,
    "a flag": lambda x: x.sum(1, keepdim=x.size(0) > 1),
    "a list as an index": lambda x: x[[x.size(0) - 1, x.size(0) - 2]],
    "beside a narrow int": lambda x: x.int().max() * x.size(0),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_follows(name):
    repairs("eager-sizes", lambda: follows(MODELS[name], *randn((3, 4, 2), (5, 6, 2))), FAULTS)


@needs("1.11")
def test_in_onnx():
    repairs("eager-sizes", lambda: via_onnx(asks_for_an_int, *randn((3, 4, 2), (5, 6, 2))), TypeError)


def test_unpooling():
    install()
    follows(lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2), *randn((1, 2, 8, 8), (1, 2, 4, 6)))


def test_code_that_was_written_for_the_tracer_still_gets_a_tensor():
    seen = []
    install()
    trace(lambda x: seen.append(type(x.size(0))) or x * len(x), (torch.ones(3),), check_trace=False)
    assert seen == [torch.Tensor]


def test_a_model_that_fails_either_way_has_stocks_error():
    def model(x):
        raise KeyError(type(x.size(0)).__name__)

    install()
    with pytest.raises(KeyError, match="Tensor"):
        trace(model, (torch.ones(3),))


@needs("2.0")
def test_a_list_of_sizes_in_a_variable_as_an_index():
    def model(x):
        rows = [x.size(0) - 3, x.size(1) - 4]
        return x[rows]

    repairs("eager-sizes", lambda: follows(model, *randn((4, 5), (6, 6))))
