import types

import pytest
import torch
import torch.nn.functional as F

import torchshims
from tests.support import follows, install, needs, randn, repairs, torch_in, trace, via_onnx, where_applied
from torchshims.capture.snapshot import tensors

pytestmark = where_applied("eager-sizes")
FAULTS = AssertionError, RuntimeError, TypeError, IndexError


def asks_for_an_int(x):
    if not isinstance(x.size(0), int):
        raise TypeError("no int")
    return x.reshape(x.size(0), -1)


MODELS = {
    "isinstance": asks_for_an_int,
    "the largest size": lambda x: x * (2 if isinstance(max(x.shape), int) and type(max(x.shape)) is int else 3),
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


def reads_two(x):
    rows = [x.size(0) - 3, x.size(1) - 4]
    return x[rows]


def reads_one(x):
    rows = [x.size(0) - 1]
    return x[rows][0]


def writes_two(x):
    rows, y = [0, x.size(0) - 1], x * 2
    y[rows] = 0
    return y


def by_a_list_and_its_tuple(x):
    listed = [x.size(0) - 3, x.size(0) - 1]
    place = tuple(listed)
    return x[place], x[listed]


def last_row(x):
    return [x.size(0) - 1]


def reads_one_from_a_call(x):
    rows = last_row(x)
    return x[rows]


def reads_an_attribute(x):
    held = types.SimpleNamespace(rows=[x.size(0) - 3, x.size(1) - 4])
    return x[held.rows]


def reads_a_result(x):
    return x[last_row(x)]


def reads_a_result_and_slices_it(x):
    return x[last_row(x)][:1]


def reads_a_sum(x):
    first = [0]
    return x[first + [x.size(0) - 1]]  # noqa: RUF005


def reads_a_sum_of_displays(x):
    return x[[0] + [x.size(0) - 1]]


def reads_a_longer_sum(x):
    x = torch.stack([x, x * 2], 1)
    return x[[0] + [1] + [x.size(0) - 1]]


def reads_an_item(x):
    table = {"rows": [x.size(0) - 3, x.size(1) - 4]}
    return x[table["rows"]]


def reads_a_comprehension(x):
    return x[[n - 3 for n in x.shape]]


# The first release that shows us each of these lists.
LISTS = {
    **dict.fromkeys([reads_two, reads_one, by_a_list_and_its_tuple, reads_one_from_a_call, reads_an_attribute], "1.13"),
    **dict.fromkeys([writes_two, reads_a_result, reads_an_item, reads_a_comprehension], "2.9"),
    **dict.fromkeys([reads_a_result_and_slices_it, reads_a_sum, reads_a_sum_of_displays, reads_a_longer_sum], "2.9"),
}


@pytest.mark.parametrize("model", LISTS)
def test_a_list_of_sizes_that_is_made_elsewhere_as_an_index(model):
    def case():
        follows(model, *randn((4, 5), (6, 6)))

    if torch_in(LISTS[model]):
        repairs("eager-sizes", case)
        return
    with pytest.raises(AssertionError):
        case()
    torchshims.install(strict=True)
    with pytest.raises(NotImplementedError, match=r"(?s)refuses.*\((return x|y)\[.*one index per axis"):
        case()


@needs("1.13")
@pytest.mark.parametrize("model", [reads_one, reads_two])
def test_a_static_trace_reads_a_list_as_a_list(model):
    torchshims.install(strict=True, static=True)
    follows(model, *randn((4, 5), (4, 5)))


def test_a_list_with_a_followed_number_and_a_size_is_right_or_refused():
    def model(x):
        rows = [x.size(1) % len(x), 0]
        return x[rows]

    torchshims.install(strict=True)
    if torch_in("1.13"):
        follows(model, *randn((6, 5), (7, 5)))
        return
    with pytest.raises(NotImplementedError, match="one index per axis"):
        trace(model, (torch.ones(6, 5),))


def test_a_write_by_a_list_is_not_lost_in_a_model_whose_weights_are_watched():
    class Large(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(tensors.ROOM))

        def forward(self, x):
            return writes_two(x + self.weight[0])

    torchshims.install(strict=True)
    if torch_in(LISTS[writes_two]):
        follows(Large(), *randn((4, 5), (7, 9)))
        return
    with pytest.raises(NotImplementedError, match="one index per axis"):
        trace(Large(), (torch.ones(4, 5),))


def test_an_index_that_is_no_list_of_sizes_is_followed():
    def model(x):
        rows = [x.size(0) - 3, x.size(1) - 4]
        held = types.SimpleNamespace(last=x.size(0) - 1)
        return x[tuple(rows)] + x[rows[0]][1:] + x[held.last][1:]

    torchshims.install(strict=True)
    follows(model, *randn((4, 5), (6, 6)))


def test_a_tuple_that_was_made_from_a_list_is_followed():
    def model(x):
        centre = [n // 2 for n in x.shape]
        points = [tuple(centre), (0, 0)]
        return x[points[0]] + x[points[1]]

    torchshims.install(strict=True)
    follows(model, *randn((4, 5), (6, 6)))


def with_a_slice(x):
    return [x.size(0) - 1, slice(1, None)]


def test_a_list_with_a_slice_from_a_call_is_followed():
    torchshims.install(strict=True)
    follows(lambda x: x[with_a_slice(x)], *randn((4, 5), (6, 6)))
    follows(lambda x: x[with_a_slice(x)].sum(0), *randn((4, 5), (6, 6)))


@needs("1.13")
def test_a_list_with_a_slice_is_followed_where_sizes_are_ints():
    torchshims.install(strict=True)
    follows(lambda x: x[with_a_slice(x)] + x[[x.size(0) - 1, 0]].sum(), *randn((4, 5), (6, 6)))


def test_a_list_that_stock_torch_reads_right_is_left_alone():
    def model(x):
        axes, y = [slice(None), x.size(1) - 1], x * 2
        last = [x.size(0) - 1]
        y[last] = 0
        return y[axes]

    install()
    follows(model, *randn((4, 5), (6, 6)))


def test_an_assignment_through_a_list_with_an_ellipsis_is_followed():
    def model(x):
        y = x.clone()
        y[up_to_an_ellipsis(x)] = 1
        return y

    torchshims.install(strict=True)
    follows(model, *randn((4, 5), (6, 6)))


def up_to_an_ellipsis(x):
    return [x.size(0) - 1, ...]
