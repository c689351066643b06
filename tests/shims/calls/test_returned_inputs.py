import math
from typing import Dict, List, Optional, Tuple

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


def through_a_second_result(part, x):
    y = x * 2
    first, second = part(y), part(part(y))
    second.add_(1)
    return (first * 3,)


def with_an_earlier_view(part, x):
    y = x * 2
    view = y.t()
    part(y).add_(1)
    return (view * 3,)


def of_the_shape(part, x):
    y = x * 2
    part(y).unsqueeze_(0)
    return (y.sum(y.dim() - 1),)


def in_a_branch(part, x):
    y = x * 2
    result = part(y)
    if x.size(0) > 2:
        result[0] += 1
    return (y * 3,)


def in_a_loop(part, x):
    y = x * 2
    result = part(y)
    for step in range(x.size(0)):
        result[step] = result[step] + 1
    return (y * 3,)


WRITES = [through_the_result, through_the_argument, through_a_second_result, with_an_earlier_view, of_the_shape]


@by(by_trace, by_onnx)
@pytest.mark.parametrize(
    "use", [*WRITES, *(pytest.param(each, marks=needs("1.11")) for each in (in_a_branch, in_a_loop))]
)
def test_a_write_that_reaches_both_is_guarded(route, use):
    install()
    follows(route, Calls(even, use), rows, 2, 4, 6)
    with pytest.raises(Exception, match="torchshims guard: at .*test_returned_inputs.py:"):
        route(Calls(even, use), rows(2), rows(4))(*rows(3))


def doubled(x):
    return x * 2 if x.size(0) % 2 == 1 else x


@by(by_trace, by_onnx)
def test_the_guard_compares_values_and_takes_nan(route):
    install()
    captured = route(Calls(doubled, through_the_result), rows(2), rows(4))
    assert captured(torch.full((4, 4), math.nan))[1].isnan().all()
    with pytest.raises(Exception, match="torchshims guard"):
        captured(*rows(3))


@by(by_trace, by_onnx)
def test_a_write_after_broadcasting(route):
    def model(x):
        mean = x * 2
        first, second = torch.broadcast_tensors(mean, x)
        mean += 1
        return first + second

    install()
    follows(route, Wrapped(model), rows)


def optional(x, mask: Optional[torch.Tensor]) -> Tuple[Optional[torch.Tensor], torch.Tensor, torch.Tensor]:
    return mask, x + 1 if mask is None else x * mask, x + 2


def with_a_trainable_addend(part, x):
    with torch.no_grad():
        y = part(x * 2)
    y += torch.ones(4).requires_grad_()
    return (y,)


def with_an_attribute(part, x):
    y = x * 2
    y.scale = 3
    return (part(y) * getattr(part(y), "scale", 1),)


RIGHT_ON_STOCK = {
    "an optional result": (optional, lambda part, x: (torch.mul(*part(x, x.sigmoid())[1:]),)),
    "no_grad": (even, with_a_trainable_addend),
    "a dtype after a write": (even, lambda part, x: (lambda y: (part(y).relu_().type_as(y),))(x * 2)),
}


@by(by_trace, by_onnx)
@pytest.mark.parametrize("name", RIGHT_ON_STOCK)
def test_what_is_right_on_stock_stays_right(route, name):
    install()
    follows(route, Calls(*RIGHT_ON_STOCK[name]), rows)


@pytest.mark.parametrize("use", [with_an_attribute, lambda part, x: (part(x * 2).detach_() + 1,)])
def test_the_result_passes_for_the_argument(use):
    install()
    follows(by_trace, Calls(even, use), rows, 2, 4)


@by(by_trace, by_onnx)
@pytest.mark.parametrize("layer, options", [("Identity", {}), ("Dropout", {}), ("ReLU", {"inplace": True})])
def test_a_part_that_always_returns_its_argument_is_left_alone(route, layer, options):
    install()
    follows(route, Calls(getattr(nn, layer)(**options).eval(), through_the_result), rows)


def written_behind_a_dropout(x):
    y = x * 2
    row = nn.functional.dropout(y[0], training=False)
    row += 1
    return y


def read_behind_a_dropout(x):
    y = x * 2
    row = nn.functional.dropout(y[0], training=False)
    y += 1
    return row


@by(by_trace, by_onnx)
@pytest.mark.parametrize("model", [written_behind_a_dropout, read_behind_a_dropout])
def test_a_write_gets_past_a_dropout_in_eval_mode(model, route):
    def case():
        follows(route, Wrapped(model), rows)

    if route is by_trace:
        repairs("returned-inputs", case)
        return
    with pytest.raises(AssertionError):
        case()
    install("returned-inputs", "onnx-writes")
    case()


def test_a_dropout_that_hides_no_write_stays_in_the_graph():
    install()
    traced = trace(lambda x: nn.functional.dropout((x * 2).t(), training=False).add_(1), (r(2, 4),))
    assert "aten::dropout" in str(traced.graph)
