from typing import Dict, List, Tuple

import pytest
import torch
from torch import nn

from tests.shims.calls.support import by, by_onnx, by_trace, follows, r, rows
from tests.support import Wrapped, install, needs, repairs, same, script, trace, where_applied

pytestmark = where_applied("returned-inputs")


def even(x):
    return torch.cat([x, x[:1]]) if x.size(0) % 2 == 1 else x


def one_tensor_twice(x) -> Tuple[torch.Tensor, torch.Tensor]:
    y = x * 2
    return y, even(y)


def nested(x) -> Dict[str, Tuple[torch.Tensor, torch.Tensor]]:
    return {"b": (x + 1, even(x)), "a": (x, even(x * 2))}


def picked(items: List[torch.Tensor]):
    return items[items[0].size(0) % 2]


def halved(x):
    while x.size(0) > 2:
        x = x[1:] / 2
    return x


class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("values", r(2, 4))

    def forward(self, x):
        return self.values if x.size(0) == 2 else x


class Calls(nn.Module):
    def __init__(self, part, use):
        super().__init__()
        self.part, self.use = script(part), use

    def forward(self, x):
        return self.use(self.part, x)


USES = {
    "a branch": (even, lambda part, x: (part(x) * 2, x * 3)),
    "a keyword": (even, lambda part, x: (part(x=x) * 2, x * 3)),
    "a loop": (halved, lambda part, x: (part(x) * 2, x * 3)),
    "a list": (picked, lambda part, x: (part([x, x + 1]) * 2, x * 3)),
    "one tensor twice": (one_tensor_twice, lambda part, x: [each + 1 for each in part(x)]),
    "a buffer": (Table(), lambda part, x: (part(x) * 2, part.values + x.sum())),
    "a write that nothing else reads": (even, lambda part, x: (lambda y: (part(y).add_(1) * y.size(0),))(x * 2)),
}


@by(by_trace, by_onnx)
@pytest.mark.parametrize("name", USES)
def test_an_argument_is_not_the_result(route, name):
    model = Calls(*USES[name])
    if route is by_onnx and name == "a buffer":  # A scripted child needs another shim to get that far.
        install()
        follows(route, model, rows)
    else:
        repairs("returned-inputs", lambda: follows(route, model, rows))


def test_a_nested_result():
    model = Calls(nested, lambda part, x: [x + 1, *(each * 2 for pair in part(x).values() for each in pair)])

    def case():
        x = r(3, 4)
        same(trace(model, rows(2), strict=False)(x), model(x))

    repairs("returned-inputs", case)


@by(by_trace, by_onnx)
def test_broadcasting(route):
    model = Wrapped(lambda x, y: (torch.broadcast_tensors(x, y)[1] * 2, y.sum(0)))
    repairs("returned-inputs", lambda: follows(route, model, lambda n: (r(n, 4), r(2 if n == 2 else 1, 4))))


def test_a_sum_to_a_size():
    model = Wrapped(lambda x, y: (x.sum_to_size(y.size()), x * 2))
    repairs("returned-inputs", lambda: follows(by_trace, model, lambda n: (r(n, 4), r(2 if n == 2 else 1, 4))))


def through_the_result(part, x):
    y = x * 2
    return part(y).add_(1) * 2, y * 3


def through_the_argument(part, x):
    y = x * 2
    result = part(y)
    y[0].add_(1)
    return result, y * 3


@pytest.mark.parametrize("use", [through_the_result, through_the_argument])
def test_a_write_reaches_both_where_it_does_in_eager(use):
    repairs("returned-inputs", lambda: follows(by_trace, Calls(even, use), rows, 2, 3, 4))


@needs("1.11")
@pytest.mark.parametrize("use", [through_the_result, through_the_argument])
def test_onnx_refuses_such_a_write(use):
    install()
    with pytest.raises(NotImplementedError, match=r"ONNX would lose the write at .*test_returned_inputs.py:\d+"):
        follows(by_onnx, Calls(even, use), rows)


@by(by_trace, by_onnx)
@pytest.mark.parametrize("part", [nn.Identity(), nn.Dropout().eval(), nn.ReLU(inplace=True)], ids=str)
def test_a_part_that_always_returns_its_argument_is_left_alone(route, part):
    install()
    follows(route, Calls(part, through_the_result), rows)
