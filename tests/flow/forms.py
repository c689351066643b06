"""Branches that have to be right on both sides. Each gives a model, its example, and inputs that take other paths."""

import dataclasses
import functools
import math

import torch
import torch.nn.functional as F
from torch import nn

from tests.support import randn

FORMS = {}


def form(make):
    FORMS[make.__name__] = make
    return make


def signed(*shapes):
    """Inputs whose sums are positive and negative by turns."""
    return [(x.abs() * (-1) ** place,) for place, (x,) in enumerate(randn(*shapes))]


@form
def if_elif_else():
    def model(x):
        if x.size(0) > 5:
            y = x.sin()
        elif x.size(0) > 3:
            y = x.cos() + 1
        else:
            y = -x
        return y * 2

    return (model, *randn(4, 7, 2))


@form
def nested_on_size_and_data():
    def model(x):
        y = x
        if x.size(0) % 2:
            if x.sum() > 0:
                y = x.exp()
            y = y + 1
        elif x.max() < 0:
            y = x * 3
        return y

    return (model, *signed(3, 3, 4, 4, 5))


@form
def early_returns():
    def model(x):
        if x.size(0) > 6:
            return x[:3]
        y = x * 2
        if y.size(0) > 3:
            if y.size(0) == 5:
                return y[1:4] + 1
            y = y - 1
        return y[-3:].tanh()

    return (model, *randn(4, 7, 5, 3))


@form
def continue_in_a_loop():
    def model(x):
        total = x * 0
        for step in (2, 3, 4):
            if x.size(0) % step == 0:
                continue
            total = total + x * step
        return total

    return (model, *randn(6, 5, 8, 12))


@form
def return_from_a_loop():
    def model(x):
        for step in (2, 3):
            x = x + 1
            if x.size(0) % step == 0:
                return x * step
        return x.neg()

    return (model, *randn(9, 4, 5))


@form
def break_that_sets_a_flag():
    def model(x):
        is_odd, size = False, None
        for count in x.shape:
            if count % 2 != 0:
                is_odd = True
                break
        y = x.tanh()
        if is_odd:
            size = x.shape[1:]
        return y.sum(1) if size is None else y.mean(1) * size[0]

    return (model, *randn((2, 4), (3, 4), (2, 5), (4, 6)))


@form
def expressions_with_short_circuits():
    def model(x):
        is_wide = x.size(1) > 4 and not x.size(0) == 3
        y = x + 1 if is_wide or x.size(0) > 6 else x - 1
        return y * (2 if x.size(1) < 3 or (x.size(1) > 5 and x[0, -1] > 0) else 3)

    return (model, *signed((2, 5), (3, 5), (7, 2), (2, 6), (2, 6), (2, 4)))


@form
def any_and_all_of_sizes():
    def model(x):
        if any(count % 2 for count in x.shape):
            x = x.flip(0)
        return x + 1 if all([count > 2 for count in x.shape]) else x

    return (model, *randn((2, 4), (3, 4), (4, 5), (4, 4)))


@form
def shapes_compared():
    def model(x, y):
        return x + y.mean() if x.shape != y.shape else x * y

    shapes = [((2, 3), (2, 3)), ((2, 3), (2, 4)), ((4, 3), (3, 3))]
    return (model, *[tuple(map(torch.randn, pair)) for pair in shapes])


@form
def flag_for_an_op():
    def model(x):
        is_long = x.size(0) > 3
        return x.sort(0, descending=is_long)[0]

    return (model, *randn(5, 3))


@form
def numbers_that_are_followed():
    def model(x):
        count, scale = len(x), 0.5
        if math.ceil(count / 2) * 2 != count:
            scale = 1 / count
        elif count > 4:
            scale = 3.0
        return x * scale

    return (model, *randn(4, 5, 6, 3))


@form
def constants_that_python_goes_on_to_use():
    def model(x):
        name, times = ("sin", 1) if x.size(0) > 3 else ("cos", 3)
        for _ in range(times):
            x = getattr(x, name)()
        return x

    return (model, *randn(4, 2))


@form
def tensor_or_none():
    def helper(x):
        return x.cumsum(0) if x.size(0) > 3 else None

    def model(x):
        extra = helper(x)
        y = x * 2
        if extra is not None:
            y = y + extra
        return y

    return (model, *randn(2, 5))


@form
def other_ranks():
    def model(x):
        y = x.sum(1) if x.size(0) > 3 else x
        return y.sum(tuple(range(y.dim()))) * y.dim()

    return (model, *randn((2, 3), (5, 3)))


@form
def other_shapes():
    def model(x):
        if x.size(1) > 4:
            x = torch.cat([x, x], 1)
        return (x + 1).cumsum(1)

    return (model, *randn((2, 3), (2, 6), (3, 2)))


@form
def sizes_that_are_equal_only_near_the_example():
    def model(x):
        count = x.size(0)
        limited = min(count, 64) if count > 8 else count
        return x[:limited].sum() + torch.ones(max(count, 16) if count % 2 == 0 else count).sum()

    return (model, *randn(20, 100, 6, 5))


@form
def variable_that_one_side_binds():
    def model(x):
        is_long = x.size(0) > 3
        if is_long:
            extra = x.flip(0)
        y = x + 1
        if is_long:
            y = y * extra
        return y

    return (model, *randn(2, 5))


@form
def items_of_a_list():
    def model(x):
        widths = [0, 0, 0, 0]
        for axis in range(2):
            if x.shape[-axis - 1] % 2:
                widths[axis * 2 + 1] = 1
        return F.pad(x, widths)

    return (model, *randn((2, 4), (3, 4), (2, 5), (5, 3)))


@form
def list_that_grows_on_one_side():
    def model(x):
        parts = [x]
        if x.size(0) > 3:
            parts.append(x.sin())
        return torch.stack(parts).sum(0)

    return (model, *randn(2, 5))


@form
def records_and_dicts():
    @dataclasses.dataclass
    class Pair:
        value: torch.Tensor
        more: dict

    def model(x):
        pair = Pair(x + 1, {"bias": x.sum()}) if x.size(0) > 3 else Pair(x * 2, {"bias": x.mean()})
        return pair.value + pair.more["bias"]

    return (model, *randn(2, 5))


@form
def write_in_place():
    def model(x):
        y = x * 2
        if x.sum() > 0:
            y[0] = 7
            y += 1
        else:
            y[1:].mul_(3)
        y -= 1
        return y

    return (model, *signed(3, 3, 5, 4))


@form
def size_of_one():
    def model(x):
        rows = x.size(1)
        if rows == 1:
            y = x.reshape(x.size(0), 2, 2).transpose(1, 2).reshape(x.size(0), rows, 4)
        else:
            y = x.flip(1)
        return y + 1

    return (model, *randn((2, 3, 4), (2, 1, 4), (5, 6, 4)))


def passes_on(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args) + 1

    return wrapper


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Sequential(nn.Linear(3, 3), nn.Tanh())

    def forward(self, x):
        return self.first(x) if x.size(0) % 2 else self.second(x)


class Derived(Base):
    __scale = 3

    @passes_on
    def forward(self, x):
        if x.size(0) > 3:
            x = super().forward(x) * self.__scale
        return self.second(x)


@form
def methods_and_children():
    return (nn.Sequential(nn.Linear(3, 3), Derived(), Derived()), *randn((2, 3), (5, 3), (4, 3)))


@form
def closures_and_lambdas():
    limit = 3
    chosen = lambda x: x * 2 if x.size(0) > limit else x  # noqa: E731

    def model(x):
        def inner(y):
            return y + x if y.size(0) % 2 else y

        return [inner(each) for each in (chosen(x),)][0]

    return (model, *randn(2, 3, 4, 5))


@form
def side_that_prints_and_checks():
    def model(x):
        if x.size(0) > 3:
            print("long:", x.shape)
            assert x.size(0) < 100
            x = x.sin()
        return x

    return (model, *randn(2, 5))


@form
def cache_in_the_model():
    class Table(nn.Module):
        def __init__(self):
            super().__init__()
            self.length, self.table = 3, torch.arange(3.0).cos()

        def forward(self, x):
            if x.size(0) > self.length:
                self.length, self.table = x.size(0), torch.arange(x.size(0)).float().cos()
            return x * self.table[: x.size(0)]

    return (Table(), *randn(2, 3, 6))


@form
def two_caches_for_one_shape():
    class Grids(nn.Module):
        def __init__(self):
            super().__init__()
            self.grid, self.weights = torch.arange(3.0).expand(4, 3), torch.full((4, 3), 2.0)

        def forward(self, x):
            if self.grid.shape != x.shape:
                self.grid, self.weights = torch.arange(x.size(1)).float().expand(x.shape), torch.full_like(x, 2.0)
            return (x + self.grid) * self.weights

    return (Grids(), *randn((4, 3), (4, 6), (2, 5), (5, 3)))
