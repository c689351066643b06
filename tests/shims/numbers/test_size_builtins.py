import pytest
import torch

from tests.support import follows, install, needs, randn, repairs, via_onnx, where_applied

pytestmark = where_applied("size-builtins")

MODELS = {
    "len": lambda x: x.sum(0) / len(x),
    "len as a size": lambda x: x.sum() + torch.ones(len(x), 1),
    "int": lambda x: x[:, : int(x.size(1) / 2)],
    "int in float64": lambda x: x[:, : int(x.size(1) * 0.7)],  # 90 * 0.7 is 63 in float32, and just under it in Python
    "int of data": lambda x: torch.arange(int(x.abs().max() * 9)),
    "float": lambda x: (x.sum() / float(x.size(1)), x.long() * float(x.size(1))),
    "float of data": lambda x: x / float(x.abs().max()),
    "min": lambda x: x.topk(min(12, x.size(1)))[0],
    "max of three": lambda x: x.new_ones((max(10, len(x), x.size(1) - 1),)),
    "min of a shape": lambda x: x * min(x.shape),
    "max of a generator": lambda x: x * max(size % 5 for size in x.shape),
    "map": lambda x: x * sum(map(int, x.shape)),
    "torch.numel": lambda x: x / torch.numel(x),
    "floor division": lambda x: x * (-len(x) // 2) + -len(x) % 4,
    "beside a narrow int": lambda x: x.int() * len(x) + x.int().max() * len(x),
    "beside a double": lambda x: x.double() * (len(x) / 7),
}
INPUTS = (3, 9), (5, 90), (1, 10), (12, 4)


@pytest.mark.parametrize("route", [follows, pytest.param(via_onnx, marks=needs("1.11"))])
@pytest.mark.parametrize("name", MODELS)
def test_it_follows(name, route):
    repairs("size-builtins", lambda: route(MODELS[name], *randn(*INPUTS)))


def test_max_of_tensors_is_the_larger():
    def model(x):
        return max(x[0], x[1]) * 2

    repairs("size-builtins", lambda: follows(model, (torch.tensor([1.0, 2]),), (torch.tensor([4.0, 3]),)))


def test_a_modules_own_function_of_that_name_stays():
    names = {"__name__": "theirs", "torch": torch, "len": lambda x: 7}
    exec("def model(x): return x * len(x)", names)
    install()
    follows(names["model"], *randn(3, 5))
